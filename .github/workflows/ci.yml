name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      # Ubuntu's AppArmor denies the user namespaces that Chromium's sandbox needs.
      - run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
        env:
          # The runner has a helm and a kubectl of its own.
          GPUWARD_TOOLS_PINNED: "1"

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag gpuward .
      - run: docker run --rm gpuward --help
      - run: docker run --rm --entrypoint nsenter gpuward --version
