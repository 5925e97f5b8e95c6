# What only a Mac can show. Hosted runners have a virtual GPU, so their timings mean nothing.
name: macOS

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  compile:
    name: Apple's compiler
    # The tensor kernels need the macOS 26 SDK.
    runs-on: macos-26
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-go@v7
        with:
          go-version: "1.27"
      - name: Install the Metal toolchain, which Xcode 26 leaves out
        run: xcrun metal --version || xcodebuild -downloadComponent MetalToolchain
      - name: Compile every kernel instantiation
        run: |
          go run ./tools/metalsim/kernels "$RUNNER_TEMP/kernels"
          cd "$RUNNER_TEMP/kernels"
          for standard in *; do
            find "$standard" -name '*.metal' -print0 |
              xargs -0 -P "$(sysctl -n hw.ncpu)" -I {} xcrun metal -std="$standard" -fno-fast-math -c {} -o {}.air
          done

  run:
    name: Metal on ${{ matrix.system }}
    strategy:
      fail-fast: false
      matrix:
        system: [macos-15, macos-26]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-go@v7
        with:
          go-version: "1.27"
      # A named backend never falls back or skips, so each of these fails if there is no device.
      # The ONNX cases are not in the repository.
      - name: Run the engine's tests and the conformance suite under the validation layer
        env:
          MTL_DEBUG_LAYER: "1"
        run: go test . -count=1 -timeout 40m -backend metal -skip 'TestConformance/metal/Huge|TestConformance/metal/Tensors/ONNX'
      - name: Repeat a sample with the concurrent encoder
        env:
          MTL_DEBUG_LAYER: "1"
        run: go test . -count=1 -run TestConformance -backend metal -grid sampled -metal-concurrent -skip 'TestConformance/metal/Huge|TestConformance/metal/Tensors/ONNX'
      - name: Show the device and the features that passed their probes
        if: ${{ !cancelled() }}
        run: go run ./cmd/ggmlcap devices
      - uses: ./.github/actions/replay
        with:
          receipts: testdata/receipts
          backend: metal
      - name: Build the C library, and run the Swift example
        run: |
          prefix="$RUNNER_TEMP/prefix"
          make -C cmd/libggmlcap PREFIX="$prefix"
          go test ./cmd/libggmlcap
          swiftc examples/swift/main.swift -I "$prefix/include/ggmlcap" -L "$prefix/lib" \
            -Xlinker -rpath -Xlinker "$prefix/lib" -o "$RUNNER_TEMP/gather"
          MTL_DEBUG_LAYER=1 "$RUNNER_TEMP/gather" testdata/golden/tiny-dense.gguf
      # Last, and only advisory: the virtual GPU may not support it, and a driver fault there can break later pipelines.
      - name: Run the ragged cases under shader validation
        continue-on-error: true
        env:
          MTL_DEBUG_LAYER: "1"
          MTL_SHADER_VALIDATION: "1"
          MTL_SHADER_VALIDATION_REPORT_TO_STDERR: "1"
          MTL_SHADER_VALIDATION_ABORT_ON_FAULT: "1"
        run: go test . -count=1 -v -run TestConformance -backend metal -grid sanitizer
