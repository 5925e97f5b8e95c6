module github.com/ggmlcap/ggmlcap/tools/asmgen

go 1.27.0

require (
	github.com/ggmlcap/ggmlcap v0.0.0
	github.com/mmcloughlin/avo v0.6.0
)

require (
	github.com/edsrzf/mmap-go v1.2.0 // indirect
	github.com/gpustack/gguf-parser-go v0.32.1 // indirect
	github.com/henvic/httpretty v0.2.0 // indirect
	github.com/json-iterator/go v1.1.12 // indirect
	github.com/modern-go/concurrent v0.0.0-20180306012644-bacd9c7ef1dd // indirect
	github.com/modern-go/reflect2 v1.0.2 // indirect
	github.com/smallnest/ringbuffer v0.2.1 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	golang.org/x/crypto v0.62.0 // indirect
	golang.org/x/exp v0.0.0-20261211212107-2c960c75c82f // indirect
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/tools v0.54.0 // indirect
	gonum.org/v1/gonum v0.18.0 // indirect
)

replace github.com/ggmlcap/ggmlcap => ../..
