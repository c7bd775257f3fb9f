name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, marks: ""}
          - {os: macos-latest, marks: not slow}
          - {os: windows-latest, marks: not slow}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      PYTHONUTF8: "1"
    steps:
      - name: Keep the bytes of the stored fixtures
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install torch without CUDA
        if: runner.os == 'Linux'
        run: pip install --constraint constraints.txt torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install --constraint constraints.txt --editable ".[dev]"
      - if: runner.os == 'Linux'
        run: ruff check . && ruff format --check . && python scripts/typecheck.py
      - run: pytest -n auto --dist worksteal -m "${{ matrix.marks }}"
