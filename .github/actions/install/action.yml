name: Install
description: Set up .venv as make does, put it on the path, and download the book's models.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.11"
        cache: pip
    - name: Install the pinned packages
      shell: bash
      run: |
        python -m venv .venv
        if [ "$RUNNER_OS" = Windows ]; then programs=Scripts; else programs=bin; fi
        ".venv/$programs/python" install.py
        touch .venv/.installed .venv/.readable # or make would install again
        echo "$GITHUB_WORKSPACE/.venv/$programs" >> "$GITHUB_PATH"
    - uses: actions/cache@v6
      with:
        path: ~/.cache/huggingface/hub
        key: models-${{ runner.os }}
    - run: .ci/fetch
      shell: bash
