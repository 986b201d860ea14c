name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # ci/test unpacks some toolchains from Debian's archive, so it runs on Debian.
  everything:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 90
    env:
      CI: "true"
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: apt-get update && apt-get install --yes python3-dev python3-pip python3-venv
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory '*'
      - run: ci/test

  conformance:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, windows-2025, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --locked --package sparsefold-tests --package sparsefold-io --package sparsefold-net
