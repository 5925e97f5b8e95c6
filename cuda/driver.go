package cuda

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/ggmlcap/ggmlcap/internal/backend"
)

// The driver's handles and constants, as cuda.h has them.
type (
	status        int32
	deviceAddress uint64
)

const (
	statusOutOfMemory status = 2

	attributeMemoryClockKHz   = 36
	attributeMemoryBusBits    = 37
	attributeMultiprocessors  = 16
	attributeCapabilityMajor  = 75
	attributeCapabilityMinor  = 76
	attributeSharedBytesOptIn = 97
	attributeMemoryPools      = 115

	functionMaxDynamicShared    = 8
	functionSharedCarveout      = 9
	launchProgrammaticDependent = 6
	streamNonBlocking           = 1
	streamPerThread             = 2
	captureRelaxed              = 2

	pointerDeviceAddress = 3
	pointerRangeStart    = 11
)

// stickyStatuses are those after which, cuda.h says, the process must be relaunched to use CUDA again.
var stickyStatuses = []status{226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}

// launchConfig is CUlaunchConfig.
type launchConfig struct {
	grid, block    [3]uint32
	sharedBytes    uint32
	stream         uintptr
	attributes     *launchAttribute
	attributeCount uint32
}

// launchAttribute is CUlaunchAttribute.
type launchAttribute struct {
	id    uint32
	value [8]uint64
}

// driver is libcuda. Each function is tagged with its symbol.
type driver struct {
	Init                func(flags uint32) status                                                 `c:"cuInit"`
	Version             func(version *int32) status                                               `c:"cuDriverGetVersion"`
	ErrorName           func(code status, name **byte) status                                     `c:"cuGetErrorName"`
	Device              func(device *int32, ordinal int32) status                                 `c:"cuDeviceGet"`
	DeviceName          func(name *byte, size, device int32) status                               `c:"cuDeviceGetName"`
	DeviceAttribute     func(value *int32, attribute, device int32) status                        `c:"cuDeviceGetAttribute"`
	DeviceMemory        func(bytes *uint64, device int32) status                                  `c:"cuDeviceTotalMem_v2"`
	RetainContext       func(context *uintptr, device int32) status                               `c:"cuDevicePrimaryCtxRetain"`
	ReleaseContext      func(device int32) status                                                 `c:"cuDevicePrimaryCtxRelease_v2"`
	ContextDevice       func(device *int32) status                                                `c:"cuCtxGetDevice"`
	StreamContext       func(stream uintptr, context *uintptr) status                             `c:"cuStreamGetCtx"`
	AddressRange        func(base *deviceAddress, bytes *uint64, address deviceAddress) status    `c:"cuMemGetAddressRange_v2"`
	PointerAttribute    func(value *deviceAddress, attribute int32, address deviceAddress) status `c:"cuPointerGetAttribute"`
	Parameter           func(function uintptr, index uint64, offset, size *uint64) status         `c:"cuFuncGetParamInfo"`
	Allocate            func(address *deviceAddress, bytes uint64) status                         `c:"cuMemAlloc_v2"`
	AllocatePooled      func(address *deviceAddress, bytes uint64, stream uintptr) status         `c:"cuMemAllocAsync"`
	Free                func(address deviceAddress) status                                        `c:"cuMemFree_v2"`
	AllocateLocked      func(host **byte, bytes uint64) status                                    `c:"cuMemAllocHost_v2"`
	FreeLocked          func(host *byte) status                                                   `c:"cuMemFreeHost"`
	LoadModule          func(module *uintptr, image *byte) status                                 `c:"cuModuleLoadData"`
	UnloadModule        func(module uintptr) status                                               `c:"cuModuleUnload"`
	Function            func(function *uintptr, module uintptr, name string) status               `c:"cuModuleGetFunction"`
	SetFunction         func(function uintptr, attribute, value int32) status                     `c:"cuFuncSetAttribute"`
	CreateStream        func(stream *uintptr, flags uint32) status                                `c:"cuStreamCreate"`
	DestroyStream       func(stream uintptr) status                                               `c:"cuStreamDestroy_v2"`
	ExchangeCaptureMode func(mode *int32) status                                                  `c:"cuThreadExchangeStreamCaptureMode"`
	BeginCapture        func(stream uintptr, mode int32) status                                   `c:"cuStreamBeginCapture_v2"`
	EndCapture          func(stream uintptr, graph *uintptr) status                               `c:"cuStreamEndCapture"`
	InstantiateGraph    func(executable *uintptr, graph uintptr, flags uint64) status             `c:"cuGraphInstantiateWithFlags"`
	DestroyGraph        func(graph uintptr) status                                                `c:"cuGraphDestroy"`
	DestroyReplay       func(executable uintptr) status                                           `c:"cuGraphExecDestroy"`

	// These run for every op, so they are called by address, which allocates nothing.
	PushContext  uintptr `c:"cuCtxPushCurrent_v2"`
	PopContext   uintptr `c:"cuCtxPopCurrent_v2"`
	Launch       uintptr `c:"cuLaunchKernelEx"`
	LaunchGraph  uintptr `c:"cuGraphLaunch"`
	CopyToDevice uintptr `c:"cuMemcpyHtoDAsync_v2"`
	CopyToHost   uintptr `c:"cuMemcpyDtoHAsync_v2"`
	AwaitStream  uintptr `c:"cuStreamSynchronize"`
}

var loadDriver = sync.OnceValues(func() (*driver, error) {
	d := new(driver)
	if err := bind(d, "libcuda.so.1"); err != nil {
		return nil, fmt.Errorf("%w: no usable NVIDIA driver (install version 550 or later): %w", backend.ErrUnavailable, err)
	}
	if code := d.Init(0); code != 0 {
		return nil, fmt.Errorf("%w: the NVIDIA driver did not start: %s", backend.ErrUnavailable, d.describe(code))
	}
	return d, nil
})

func (d *driver) describe(code status) string {
	var name *byte
	if d.ErrorName(code, &name) != 0 {
		return fmt.Sprintf("CUDA error %d", code)
	}
	return unix.BytePtrToString(name)
}

// check turns a status into an error that says what was being done.
func (d *driver) check(code status, doing string) error {
	switch {
	case code == 0:
		return nil
	case code == statusOutOfMemory:
		return fmt.Errorf("%w: %s", backend.ErrOutOfMemory, doing)
	case slices.Contains(stickyStatuses, code):
		return fmt.Errorf("%w: %s: %s; CUDA cannot be used again until the process is restarted", backend.ErrDevice, doing, d.describe(code))
	default:
		return fmt.Errorf("%w: %s: %s", backend.ErrDevice, doing, d.describe(code))
	}
}

// caller makes driver calls by address, for one goroutine at a time. It lives on the heap,
// where nothing moves, so the driver may be given addresses inside it.
type caller struct {
	*driver
	context, popped uintptr
	arguments       [16]uintptr
	pinner          runtime.Pinner
}

func (c *caller) call(function uintptr, arguments ...uintptr) status {
	result, _, _ := purego.SyscallN(function, c.arguments[:copy(c.arguments[:], arguments)]...)
	return status(result)
}

// enter binds the goroutine to its thread and the context to that thread. If it succeeds, leave undoes both.
func (c *caller) enter() error {
	runtime.LockOSThread()
	err := c.check(c.call(c.PushContext, c.context), "entering the context")
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

func (c *caller) leave() {
	c.call(c.PopContext, uintptr(unsafe.Pointer(&c.popped)))
	runtime.UnlockOSThread()
}

// callInContext is call between enter and leave.
func (c *caller) callInContext(doing string, function uintptr, arguments ...uintptr) error {
	if err := c.enter(); err != nil {
		return err
	}
	defer c.leave()
	return c.check(c.call(function, arguments...), doing)
}
