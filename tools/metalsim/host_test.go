package main

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

type size struct{ width, height, depth uint64 }

// host is a bare client of Metal that shares no code with the product's, and can break any rule.
type host struct {
	*simtest.Sim
	t      *testing.T
	handle uintptr

	class, selector func(name string) uintptr
	pushPool        func() uintptr
	popPool         func(pool uintptr)
	sendText        func(receiver, selector uintptr, text string) uintptr
	readText        func(receiver, selector uintptr) string
	sendSizes       func(receiver, selector uintptr, grid, threads size)
	sendBytes       func(receiver, selector uintptr, bytes unsafe.Pointer, length, index uintptr)
	readPointer     func(receiver, selector uintptr) unsafe.Pointer
	messageSend     uintptr

	device, queue uintptr
	// These are the MTLLanguageVersion and the fastMathEnabled of later libraries.
	language, fastMath uintptr
}

// newHost opens the device, inside a pool that lasts for the test.
func newHost(t *testing.T, config simtest.Config) *host {
	t.Helper()
	return newHostOf(t, simtest.Path(t), config)
}

func newHostOf(t *testing.T, library string, config simtest.Config) *host {
	t.Helper()
	h := &host{Sim: simtest.New(t, config), t: t, language: 3 << 16}
	var err error
	h.handle, err = purego.Dlopen(library, purego.RTLD_NOW)
	require.NoError(t, err)
	h.messageSend, err = purego.Dlsym(h.handle, "objc_msgSend")
	require.NoError(t, err)
	for _, function := range []any{&h.sendText, &h.readText, &h.sendSizes, &h.sendBytes, &h.readPointer} {
		purego.RegisterFunc(function, h.messageSend)
	}
	var defaultDevice func() uintptr
	for name, function := range map[string]any{
		"objc_getClass": &h.class, "sel_registerName": &h.selector, "MTLCreateSystemDefaultDevice": &defaultDevice,
		"objc_autoreleasePoolPush": &h.pushPool, "objc_autoreleasePoolPop": &h.popPool,
	} {
		purego.RegisterLibFunc(function, h.handle, name)
	}

	runtime.LockOSThread()
	pool := h.pushPool()
	t.Cleanup(func() {
		h.popPool(pool)
		runtime.UnlockOSThread()
	})
	h.device = h.own(defaultDevice())
	h.queue = h.own(h.send(h.device, "newCommandQueue"))
	return h
}

//go:uintptrescapes
func (h *host) send(receiver uintptr, selector string, arguments ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(h.messageSend, append([]uintptr{receiver, h.selector(selector)}, arguments...)...)
	return result
}

// own releases an object when the test ends.
func (h *host) own(object uintptr) uintptr { return h.send(object, "autorelease") }

func (h *host) newString(text string) uintptr {
	return h.sendText(h.class("NSString"), h.selector("stringWithUTF8String:"), text)
}

func (h *host) describe(failure uintptr) string {
	return h.readText(h.send(failure, "localizedDescription"), h.selector("UTF8String"))
}

// compile returns the pipeline of a source's kernel "run", or the reason why there is none.
func (h *host) compile(source string) (pipeline uintptr, reason string) {
	options := h.own(h.send(h.class("MTLCompileOptions"), "new"))
	h.send(options, "setLanguageVersion:", h.language)
	h.send(options, "setFastMathEnabled:", h.fastMath)
	var failure uintptr
	library := h.own(h.send(h.device, "newLibraryWithSource:options:error:",
		h.newString("#include <metal_stdlib>\nusing namespace metal;\n"+source), options, uintptr(unsafe.Pointer(&failure))))
	if library != 0 {
		function := h.own(h.send(library, "newFunctionWithName:", h.newString("run")))
		pipeline = h.own(h.send(h.device, "newComputePipelineStateWithFunction:error:", function, uintptr(unsafe.Pointer(&failure))))
	}
	return pipeline, h.describe(failure)
}

func (h *host) pipeline(source string) uintptr {
	h.t.Helper()
	pipeline, reason := h.compile(source)
	require.NotZero(h.t, pipeline, reason)
	return pipeline
}

// newBuffer returns a buffer that holds values, and its memory.
func newBuffer[T any](h *host, values []T) (uintptr, []T) {
	buffer := h.own(h.send(h.device, "newBufferWithLength:options:", uintptr(len(values))*unsafe.Sizeof(values[0]), 0))
	contents := unsafe.Slice((*T)(h.readPointer(buffer, h.selector("contents"))), len(values))
	copy(contents, values)
	return buffer, contents
}

// pass is a command buffer with an open encoder.
type pass struct {
	*host
	commands, encoder uintptr
}

// The values of MTLDispatchType and MTLCommandBufferStatus.
const (
	serial, concurrent = 0, 1
	completed, failed  = 4, 5
)

func (h *host) begin(dispatchType uintptr) pass {
	commands := h.send(h.queue, "commandBuffer")
	return pass{h, commands, h.send(commands, "computeCommandEncoderWithDispatchType:", dispatchType)}
}

type launch struct {
	pipeline        uintptr
	buffers         []uintptr
	groups, threads uint64
	sharedBytes     uintptr
}

func (p pass) dispatch(l launch) {
	p.send(p.encoder, "setComputePipelineState:", l.pipeline)
	for index, buffer := range l.buffers {
		p.send(p.encoder, "setBuffer:offset:atIndex:", buffer, 0, uintptr(index))
	}
	p.send(p.encoder, "setThreadgroupMemoryLength:atIndex:", l.sharedBytes, 0)
	p.sendSizes(p.encoder, p.selector("dispatchThreadgroups:threadsPerThreadgroup:"), size{l.groups, 1, 1}, size{l.threads, 1, 1})
}

// finish runs the pass and returns its status.
func (p pass) finish() int {
	p.send(p.encoder, "endEncoding")
	p.send(p.commands, "commit")
	p.send(p.commands, "waitUntilCompleted")
	return int(p.send(p.commands, "status"))
}

func (h *host) run(l launch) int {
	p := h.begin(serial)
	p.dispatch(l)
	return p.finish()
}

// requireViolation takes the violations, the first of which must mention cause.
func (h *host) requireViolation(cause string) {
	h.t.Helper()
	violations := h.Violations()
	require.NotEmpty(h.t, violations, "expected a violation about %q", cause)
	require.Contains(h.t, violations[0], cause)
}
