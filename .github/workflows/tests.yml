# This workflow has not run yet, and neither have the tests on macOS or Windows.
name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.10", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # Windows has no make, so these are the steps of `make test` and `make test-slow`.
      - run: python -m pip install --no-cache-dir --editable ".[dev]"
      - if: runner.os == 'Linux' && matrix.python == '3.13'
        run: ruff check . && ruff format --check . && mypy
      - run: pytest -n 2 --dist worksteal
      - if: runner.os == 'Linux'
        run: pytest -n 2 --dist worksteal -m slow
