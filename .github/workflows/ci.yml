name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  # Advisories appear without a commit.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Check the dependencies, and fail without the advisory database
        run: .ci/dependencies
      - name: Let bubblewrap make the namespaces in which a test runs the controller as a Pod
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
