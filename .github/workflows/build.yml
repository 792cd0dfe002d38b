name: Test and build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  # Much of the suite uses Linux's /proc, signals, resource limits or terminals. These tests use none of them.
  PORTABLE_TESTS: >-
    tests/kernel tests/chunks tests/expressions tests/features tests/types
    tests/engine/test_seeded_orders.py tests/test_stored.py

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        run: python -m pip install -c tests/constraints.txt -e '.[test]'
      - name: Check that the C++ kernel was built
        run: tfrtool --version && python -c 'import tfrtool.kernel._native'
      # With CI set, a skipped test fails. Here, tests that need TensorFlow, Ray or other people's files must skip.
      - name: Run the tests
        if: runner.os == 'Linux'
        run: CI='' python -m pytest -n auto --dist loadgroup -m 'not slow'
      - name: Run the portable tests
        if: runner.os != 'Linux'
        run: echo "$PORTABLE_TESTS" | CI='' xargs python -m pytest -n auto --dist loadgroup -m 'not slow'
        env:
          PYTHONUTF8: "1"  # The tests read their own files as UTF-8.

  lint-and-docs:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint docs

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pipx run build  # It also builds a wheel from the sdist.
      - name: Check that the sdist has all that the kernel needs
        run: python -m zipfile --list dist/*.whl | grep _native
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  # pyproject.toml says which wheels are built, and how each is tested.
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: pypa/cibuildwheel@v4.2.0
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
          if-no-files-found: error
