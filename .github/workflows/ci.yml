name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      DSLAUNCH_CACHE: /mnt/dslaunch # PyTorch for CUDA does not fit on the runner's main disk.
    steps:
      - uses: actions/checkout@v4
      - run: sudo install -d -o "$USER" "$DSLAUNCH_CACHE"
      - uses: actions/cache@v4
        with:
          path: |
            /mnt/dslaunch/ccache
            /mnt/dslaunch/clang-tidy
          key: compiled-${{ github.sha }}
          restore-keys: compiled-
      # Only version 1 of cgroups freezes a process so hard that SIGKILL does not end it.
      - run: sudo mkdir /run/freezer && sudo mount -t cgroup -o freezer freezer /run/freezer
      # The cluster tests need root for their network namespaces.
      - run: sudo --preserve-env=DSLAUNCH_CACHE,CI .ci/run
      - if: always()
        run: sudo chown -R "$USER" "$DSLAUNCH_CACHE"
