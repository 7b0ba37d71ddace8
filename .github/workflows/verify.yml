name: Verify

on:
  schedule:
    - cron: "17 4 * * 1" # Mondays
  workflow_dispatch:

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/install
      - name: Hold the stored outputs against a rerun
        run: make verify

  colab:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - name: Install over Colab's versions, and run the foundations and the engine's tests
        run: .ci/colab
        env:
          PIP_NO_CACHE_DIR: "1" # the disk is small
