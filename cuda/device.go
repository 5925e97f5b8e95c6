// Package cuda runs launches on an NVIDIA GPU. It loads the driver and NVRTC at run time, compiles
// each kernel on first use and keeps it on disk.
package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/internal/pool"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// Major compute capabilities.
const (
	ampere = 8
	hopper = 9
)

// Config chooses a GPU.
type Config struct {
	// Ordinal is the GPU's position among those that CUDA_VISIBLE_DEVICES leaves.
	Ordinal int
	// Context is a caller's CUcontext to work in. It decides the GPU, and must outlive the device.
	Context uintptr
}

type device struct {
	*driver
	handle       int32
	context      uintptr
	borrowed     bool // the context is a caller's
	major, minor int32
	info         backend.Info
	target       routing.Target

	callers  sync.Pool
	compiler *nvrtc
	library  *library // nil if the machine has no cuBLASLt
	cache    diskCache
	kernels  sync.Map // kernelKey to *kernelLoader
	// copies carries the transfers of buffers, so that they wait for no one's launches.
	copies    uintptr
	hasPool   bool
	copiers   *pool.Pool
	lanes     []*lane
	idleLanes chan *lane // that no load is using
}

// Open opens a GPU of compute capability 8.0 or later. It works in the primary context, unless it is given another.
func Open(config Config) (backend.Device, error) {
	api, err := loadDriver()
	if err != nil {
		return nil, err
	}
	d := &device{driver: api, cache: userCache()}
	d.callers.New = func() any { return &caller{driver: api, context: d.context} }
	if config.Context != 0 {
		err = d.adoptContext(config.Context)
	} else if code := d.Device(&d.handle, int32(config.Ordinal)); code != 0 {
		err = fmt.Errorf("%w: there is no GPU %d: %s", backend.ErrUnavailable, config.Ordinal, d.describe(code))
	}
	if err != nil {
		return nil, err
	}
	if err := d.describeSelf(); err != nil {
		return nil, err
	}
	if !d.borrowed {
		if err := d.check(d.RetainContext(&d.context, d.handle), "creating the context"); err != nil {
			return nil, err
		}
	}
	if err := d.do("creating a stream", func() status { return d.CreateStream(&d.copies, streamNonBlocking) }); err != nil {
		return nil, errors.Join(err, d.releaseContext())
	}
	if err := d.openLanes(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *device) releaseContext() error {
	if d.borrowed {
		return nil
	}
	return d.check(d.ReleaseContext(d.handle), "releasing the context")
}

func (d *device) describeSelf() error {
	var problems []error
	ask := func(code status) { problems = append(problems, d.check(code, "describing the GPU")) }
	attribute := func(id int32) (value int32) {
		ask(d.DeviceAttribute(&value, id, d.handle))
		return value
	}
	var (
		name    [256]byte
		memory  uint64
		version int32
	)
	ask(d.DeviceName(&name[0], int32(len(name)), d.handle))
	ask(d.DeviceMemory(&memory, d.handle))
	ask(d.Version(&version))
	d.major, d.minor = attribute(attributeCapabilityMajor), attribute(attributeCapabilityMinor)
	d.hasPool = attribute(attributeMemoryPools) != 0
	d.info = backend.Info{
		Name:       unix.ByteSliceToString(name[:]),
		Driver:     fmt.Sprintf("CUDA %d.%d", version/1000, version%1000/10),
		KernelHash: kernelFiles().hash,
	}
	const transfersPerClock = 2
	d.target = routing.Target{
		Name:               d.info.Name,
		Backend:            routing.CUDA,
		Limits:             cudaplan.Limits(memory, uint32(attribute(attributeSharedBytesOptIn))),
		Cores:              uint32(attribute(attributeMultiprocessors)),
		ReadBytesPerSecond: uint64(attribute(attributeMemoryClockKHz)) * 1000 * transfersPerClock * uint64(attribute(attributeMemoryBusBits)) / 8,
	}
	if d.major == hopper {
		d.target.Features = []routing.Feature{cudaplan.Wgmma}
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	if d.major < ampere {
		return fmt.Errorf("%w: %s has compute capability %d.%d, and the kernels need 8.0", backend.ErrUnavailable, d.info.Name, d.major, d.minor)
	}
	compiler, err := loadNVRTC(version / 1000)
	if err != nil {
		return err
	}
	if err := compiler.try(compileOptions(d.major, d.minor)); err != nil {
		return err
	}
	d.compiler, d.info.Compiler = compiler, compiler.name()
	if d.library = findLibrary(compiler); d.library != nil {
		d.target.Features = append(d.target.Features, cudaplan.CuBLASLt)
	}
	return nil
}

func (d *device) Info() backend.Info { return d.info }

func (d *device) Target() routing.Target { return d.target }

// inContext runs work with the context current, from any goroutine.
func (d *device) inContext(work func(*caller) error) error {
	c := d.callers.Get().(*caller)
	defer d.callers.Put(c)
	if err := c.enter(); err != nil {
		return err
	}
	defer c.leave()
	return work(c)
}

// do is inContext for calls that return the driver's status.
func (d *device) do(doing string, calls func() status) error {
	return d.inContext(func(*caller) error { return d.check(calls(), doing) })
}

// Close reports its first problem, since after a kernel fault every call fails alike.
func (d *device) Close() error {
	return cmp.Or(
		d.unloadKernels(),
		d.closeLibrary(),
		d.closeLanes(),
		d.do("destroying a stream", func() status { return d.DestroyStream(d.copies) }),
		d.releaseContext(),
	)
}
