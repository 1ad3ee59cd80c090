name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint-and-test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run

  builds:
    name: ${{ matrix.target }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04]
        target: [sanitize, test-clang, test-numpy1, test-no-openmp, test-nehalem, vectorised, wheel]
        include:
          - os: ubuntu-24.04-arm
            target: test
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.arch == 'X64'
        run: sudo apt-get update && sudo apt-get install -y clang libomp-dev gcc-aarch64-linux-gnu qemu-user
      - run: make ${{ matrix.target }}
