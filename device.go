package ggmlcap

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Info identifies a device and the software that decides its output bits.
type Info = backend.Info

// Device is an open GPU, or the CPU.
type Device struct {
	executor backend.Device
	info     Info
	target   routing.Target
	choice   string
	policy   routing.Policy
	options  routing.Options
	// fallback is nil unless the CPU may take weights that this device cannot hold.
	fallback *fallback

	// life is held for reading by calls that reach the executor outside a stream, so that Close can wait for them.
	life   sync.RWMutex
	closed bool

	mu          sync.Mutex
	streams     map[*Stream]struct{}
	allocations map[*allocation]struct{}
	used        [purposeCount]uint64
}

// newDevice takes over the executor, and closes it if it fails.
func newDevice(executor backend.Device, config *Config, choice string) (*Device, error) {
	device := &Device{
		executor:    executor,
		info:        executor.Info(),
		target:      executor.Target(),
		choice:      choice,
		policy:      routing.DefaultPolicy(),
		options:     routing.Options{Exact: config.Exact, BatchInvariant: config.BatchInvariant},
		streams:     map[*Stream]struct{}{},
		allocations: map[*allocation]struct{}{},
	}
	if config.Policy != nil {
		device.policy = *config.Policy
	}
	if config.Target != nil {
		var err error
		if device.target, err = narrow(device.target, *config.Target); err != nil {
			return nil, errors.Join(err, executor.Close())
		}
	}
	if config.isAuto() && device.target.Backend != routing.CPU {
		device.fallback = &fallback{config: Config{Backend: routing.CPU, Threads: config.Threads}}
	}
	return device, nil
}

// orZero lets a nil device answer as the zero Device does, which was never opened.
func (d *Device) orZero() *Device {
	if d == nil {
		return new(Device)
	}
	return d
}

// Info identifies the device.
func (d *Device) Info() Info { return d.orZero().info }

// Target returns what the device plans for.
func (d *Device) Target() routing.Target { return d.orZero().target.Clone() }

// Choice says in one line which backend Open chose, and why it skipped those before it.
func (d *Device) Choice() string { return d.orZero().choice }

// Plan says what Stream.Run would do with the request.
func (d *Device) Plan(request capability.Request) capability.Plan {
	d = d.orZero()
	plan := capability.AnswerFor(request, &d.target)
	if plan.Device.CPUFallback != "" && d.fallback != nil {
		if cpu, err := d.fallback.open(); err == nil {
			return capability.AnswerWithFallback(request, &d.target, &cpu.target)
		}
	}
	return plan
}

// Usage is the memory that a device holds, in bytes, by purpose.
type Usage struct {
	// Weights includes those that fell back to the CPU, and mapped files that the device reads in place.
	Weights uint64 `json:"weights"`
	Buffers uint64 `json:"buffers"`
	// Workspace and Scratch belong to streams. Each stream's grows to the most that one of its ops has needed.
	Workspace uint64 `json:"workspace"`
	Scratch   uint64 `json:"scratch"`
	// Faults is where kernels report bad ids.
	Faults uint64 `json:"faults"`
}

// Usage returns the memory held now. Memory that was closed counts until no work or recording uses it.
func (d *Device) Usage() Usage {
	d = d.orZero()
	d.mu.Lock()
	usage := Usage{d.used[forWeights], d.used[forBuffers], d.used[forWorkspace], d.used[forScratch], d.used[forFaults]}
	d.mu.Unlock()
	if cpu := d.fallback.opened(); cpu != nil {
		usage.Weights += cpu.Usage().Weights
	}
	return usage
}

var errNoDevice = invalid("the device did not come from Open")

// enter keeps the device open until leave.
func (d *Device) enter() error {
	if d.orZero().executor == nil {
		return errNoDevice
	}
	d.life.RLock()
	if d.closed {
		d.life.RUnlock()
		return closed("device")
	}
	return nil
}

func (d *Device) leave() { d.life.RUnlock() }

// Close waits for all work, then closes the device and all that was made from it.
// Only ErrBusy leaves it open.
func (d *Device) Close() error {
	if d.orZero().executor == nil {
		return errNoDevice
	}
	d.life.Lock()
	wasClosed := d.closed
	d.closed = true
	d.life.Unlock()
	if wasClosed {
		return closed("device")
	}

	var failures []error
	for _, stream := range snapshot(&d.mu, d.streams) {
		if err := stream.Close(); !errors.Is(err, ErrClosed) {
			failures = append(failures, err)
		}
	}
	if err := errors.Join(failures...); errors.Is(err, ErrBusy) {
		// The caller may yet commit work that reads our memory.
		d.life.Lock()
		defer d.life.Unlock()
		d.closed = false
		return err
	}
	var freeing error // one is enough, since a failed device fails them all alike
	for _, allocation := range snapshot(&d.mu, d.allocations) {
		freeing = cmp.Or(freeing, allocation.close())
	}
	return errors.Join(append(failures, freeing, d.fallback.close(), d.executor.Close())...)
}

func snapshot[T comparable](mu *sync.Mutex, set map[T]struct{}) []T {
	mu.Lock()
	defer mu.Unlock()
	return slices.Collect(maps.Keys(set))
}
