package main

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

const fillSource = `struct Args { uint value, unused; };
kernel void run(device uint4* out [[buffer(0)]], constant Args& args [[buffer(1)]], threadgroup uint* shared [[threadgroup(0)]]) {
	out[0] = args.value;
}`

// fill is a valid dispatch of fillSource, up to the call that dispatches.
type fill struct {
	pass
	buffer uintptr
	out    []uint32
}

func newFill(h *host) fill {
	f := fill{pass: h.begin(serial)}
	f.buffer, f.out = newBuffer(h, make([]uint32, 16))
	f.send(f.encoder, "setComputePipelineState:", h.pipeline(fillSource))
	f.send(f.encoder, "setBuffer:offset:atIndex:", f.buffer, 0, 0)
	f.send(f.encoder, "setThreadgroupMemoryLength:atIndex:", 16, 0)
	f.setArguments(8)
	return f
}

func (f fill) setArguments(length uintptr) {
	arguments := [2048]uint32{7}
	f.sendBytes(f.encoder, f.selector("setBytes:length:atIndex:"), unsafe.Pointer(&arguments), length, 1)
}

func (f fill) launch(grid, threads size) {
	f.sendSizes(f.encoder, f.selector("dispatchThreadgroups:threadsPerThreadgroup:"), grid, threads)
}

var one = size{1, 1, 1}

func TestWorkRunsOnlyAtTheWait(t *testing.T) {
	f := newFill(newHost(t, simtest.Config{}))
	f.launch(one, one)
	f.send(f.encoder, "endEncoding")
	f.send(f.commands, "commit")
	require.Zero(t, f.out[0])
	f.send(f.commands, "waitUntilCompleted")
	require.EqualValues(t, 7, f.out[0])
	require.Equal(t, simtest.Counters{Libraries: 1, CommandBuffers: 1, Dispatches: 1, Threadgroups: 1}, f.Counters())
}

func TestDispatchRules(t *testing.T) {
	bind := func(offset, index uintptr) func(fill) {
		return func(f fill) { f.send(f.encoder, "setBuffer:offset:atIndex:", f.buffer, offset, index) }
	}
	shared := func(length, index uintptr) func(fill) {
		return func(f fill) { f.send(f.encoder, "setThreadgroupMemoryLength:atIndex:", length, index) }
	}
	for cause, misuse := range map[string]func(fill){
		"nothing is bound to out":                func(f fill) { f.send(f.encoder, "setBuffer:offset:atIndex:", 0, 0, 0) },
		"offset 4 of out is no multiple of 16":   bind(4, 0),
		"offset 4 of args is no multiple of 32":  bind(4, 1),
		"out needs 16 bytes, and 8 are bound":    bind(56, 0),
		"offset 64 is past a buffer":             bind(64, 0),
		"index 31 is past the last slot":         bind(0, 31),
		"args needs 8 bytes, and 4 are bound":    func(f fill) { f.setArguments(4) },
		"args has 8 bytes, and setBytes gave 12": func(f fill) { f.setArguments(12) },
		"setBytes takes 1 to 4096 bytes":         func(f fill) { f.setArguments(4100) },
		"too little threadgroup memory":          shared(0, 0),
		"24 bytes is no multiple of 16":          shared(24, 0),
		"32784 bytes of threadgroup memory":      shared(32<<10, 1),
		"a dimension of the dispatch is 0":       func(f fill) { f.launch(size{1, 0, 1}, one) },
		"exceed 32 bits":                         func(f fill) { f.launch(size{1 << 27, 1, 1}, size{32, 1, 1}) },
		"864 threads exceed the pipeline's":      func(f fill) { f.launch(one, size{32, 9, 3}) },
		"needs a MTLBuffer, not a MTLCommandQ":   func(f fill) { f.send(f.encoder, "setBuffer:offset:atIndex:", f.queue, 0, 0) },
		"barrier scope 0":                        func(f fill) { f.send(f.encoder, "memoryBarrierWithScope:", 0) },
		"one encoder at a time":                  func(f fill) { f.send(f.commands, "computeCommandEncoder") },
		"committed before endEncoding":           func(f fill) { f.send(f.commands, "commit") },
		"waitUntilCompleted before commit":       func(f fill) { f.send(f.commands, "waitUntilCompleted") },
		"used after endEncoding":                 func(f fill) { f.send(f.encoder, "endEncoding") },
		"committed twice":                        func(f fill) { f.finish(); f.send(f.commands, "commit") },
	} {
		t.Run(cause, func(t *testing.T) {
			f := newFill(newHost(t, simtest.Config{Device: simtest.Intel, MaxPipelineThreads: 832}))
			misuse(f)
			f.launch(one, one)
			f.finish()
			f.requireViolation(cause)
		})
	}
}

func mapPages(t *testing.T, count int) (memory []byte, address uintptr) {
	t.Helper()
	memory, err := syscall.Mmap(-1, 0, count*os.Getpagesize(), syscall.PROT_READ, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Munmap(memory) })
	return memory, uintptr(unsafe.Pointer(&memory[0]))
}

// onAnotherThread runs work on a thread that is not the test's, which is locked.
func onAnotherThread(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		work()
	}()
	<-done
}

func TestObjectRules(t *testing.T) {
	const noCopy = "newBufferWithBytesNoCopy:length:options:deallocator:"
	for cause, misuse := range map[string]func(*host){
		"does not know the selector newCommandQeue": func(h *host) { h.send(h.device, "newCommandQeue") },
		"selector setMathMode: on macOS 14":         func(h *host) { h.send(h.own(h.send(h.class("MTLCompileOptions"), "new")), "setMathMode:", 0) },
		"release: the MTLCommandQueue has been freed": func(h *host) {
			queue := h.send(h.device, "newCommandQueue")
			h.send(queue, "release")
			h.send(queue, "release")
		},
		"commit: the MTLCommandBuffer has been freed": func(h *host) {
			pool := h.pushPool()
			commands := h.send(h.queue, "commandBuffer")
			h.popPool(pool)
			h.send(commands, "commit")
		},
		"by a pool or an owner: the NSString has been freed": func(h *host) {
			pool := h.pushPool()
			h.send(h.newString("not owned"), "release")
			h.popPool(pool)
		},
		"an encoder was released before endEncoding": func(h *host) {
			pool := h.pushPool()
			h.begin(serial)
			h.popPool(pool)
		},
		"on a thread with no pool": func(h *host) { onAnotherThread(func() { h.send(h.send(h.device, "name"), "release") }) },
		"on another thread than pushed it": func(h *host) {
			pool := h.pushPool()
			onAnotherThread(func() { h.popPool(pool) })
		},
		"64 command buffers are uncommitted": func(h *host) {
			for range 65 {
				h.send(h.queue, "commandBuffer")
			}
		},
		"the language version is not set": func(h *host) { h.send(h.device, "newLibraryWithSource:options:error:", h.newString(""), 0, 0) },
		"the math mode is not set": func(h *host) {
			options := h.own(h.send(h.class("MTLCompileOptions"), "new"))
			h.send(options, "setLanguageVersion:", h.language)
			h.send(h.device, "newLibraryWithSource:options:error:", h.newString(""), options, 0)
		},
		"a buffer cannot be empty": func(h *host) { h.send(h.device, "newBufferWithLength:options:", 0, 0) },
		"exceeds maxBufferLength":  func(h *host) { h.send(h.device, "newBufferWithLength:options:", 4<<30+1, 0) },
		"a private buffer has no":  func(h *host) { h.send(h.own(h.send(h.device, "newBufferWithLength:options:", 4, 32)), "contents") },
		"needs whole pages": func(h *host) {
			_, address := mapPages(h.t, 1)
			h.send(h.device, noCopy, address, 100, 0, 0)
		},
		"unmapped before the buffer was freed": func(h *host) {
			memory, address := mapPages(h.t, 1)
			buffer := h.send(h.device, noCopy, address, uintptr(len(memory)), 0, 0)
			require.NoError(h.t, syscall.Munmap(memory))
			h.send(buffer, "release")
		},
	} {
		t.Run(cause, func(t *testing.T) {
			h := newHost(t, simtest.Config{Device: simtest.M1})
			misuse(h)
			h.requireViolation(cause)
		})
	}
}

func TestLeaksAreCounted(t *testing.T) {
	h := newHost(t, simtest.Config{})
	buffer := h.send(h.device, "newBufferWithLength:options:", 4, 0)
	require.Equal(t, map[string]int{"MTLBuffer": 1, "MTLCommandQueue": 1, "MTLDevice": 1, "NSAutoreleasePool": 1}, h.LiveObjects())
	h.send(buffer, "release")
	require.NotContains(t, h.LiveObjects(), "MTLBuffer")
}

// The child breaks a rule with no test collecting the report, as the command line would.
func TestBrokenRuleAborts(t *testing.T) {
	if os.Getenv("METALSIM") != "" {
		var h *host
		t.Run("load", func(t *testing.T) { h = newHost(t, simtest.Config{}) })
		h.send(h.class("NSString"), "misspelt")
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^TestBrokenRuleAborts$")
	simtest.Path(t)
	child.Env = append(os.Environ(), "METALSIM=device=m1")
	output, err := child.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "metalsim: NSString does not know the selector misspelt")
}
