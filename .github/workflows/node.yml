name: Real node

on:
  push:
    branches: [main]
  pull_request:
    paths: [Dockerfile, k8s/chart/**, dev/node/**, dev/internal/guest/**]
  workflow_dispatch:

permissions:
  contents: read

env:
  GPUWARD_TOOLS_PINNED: "1"

jobs:
  test-node:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/gpuward/tools
          key: guest-${{ hashFiles('Dockerfile', 'dev/internal/guest/**', 'dev/internal/fakenvml/c/**', 'dev/internal/tools/catalog.go') }}
      - run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends \
            debian-archive-keyring e2fsprogs genext2fs mmdebstrap qemu-system-x86 socat uidmap
      # The guest is built in a user namespace, and runs with KVM.
      - run: |
          sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
          sudo chmod a+rw /dev/kvm
      - run: make test-node
      - if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: logs
          path: |
            /tmp/gpuward-node-*/logs
            /tmp/gpuward-node-*/guest/*.log
