name: Linux

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # .ci/run installs Debian 12's packages, as root.
    container: golang:1.27-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # Entries are keyed by their inputs, so an older cache is only less complete.
      - name: Keep the stand-in's compiled kernels
        uses: actions/cache@v5
        with:
          path: ~/.cache/ggmlcap/metalsim
          key: metalsim-${{ hashFiles('msl/**', 'tools/metalsim/**') }}
          restore-keys: metalsim-
      - name: Make cc a compiler that knows C23
        run: |
          apt-get update -qq && apt-get install -y -qq --no-install-recommends clang-19 libclang-rt-19-dev
          update-alternatives --install /usr/bin/cc cc /usr/bin/clang-19 100
          echo CC=cc >> "$GITHUB_ENV"
      - run: .ci/run
        env:
          # The ONNX cases are not in the repository.
          GOFLAGS: -skip=TestConformance/.*/Tensors/ONNX
