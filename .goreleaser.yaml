# goreleaser release --snapshot --clean writes an archive for each platform to dist/.
version: 2
project_name: ggmlcap
builds:
  - main: ./cmd/ggmlcap
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: [-s -w]
    goos: [darwin, linux]
    goarch: [amd64, arm64]
archives:
  - files:
      - LICENSE
      - README.md
      - docs/*
      - src: testdata/golden/tiny-moe.gguf
        strip_parent: true
