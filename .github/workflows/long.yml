name: Long tests

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

env:
  GPUWARD_TOOLS_PINNED: "1"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        target: [test-race, test-upgrade, simulate, guards]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # test-upgrade builds the last release
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - run: make ${{ matrix.target }}
