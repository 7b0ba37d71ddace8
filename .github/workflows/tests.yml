name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/install
      - run: playwright install --with-deps chromium
      - name: Lint
        if: runner.os == 'Linux'
        run: make lint
      - name: Test # what `make test` runs, since Windows has no make
        env:
          OMP_NUM_THREADS: "1"
        run: >
          pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
          -p circuitbook.book.nbval_plugin --nbval-lax --nbval-current-env notebooks/foundations tests
