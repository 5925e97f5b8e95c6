package ggmlcap

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

type purpose uint8

const (
	forWeights purpose = iota
	forBuffers
	forWorkspace
	forScratch
	forFaults
	purposeCount
)

// allocation is device memory that lives until its owner, each stream with work on it and each recording let go.
type allocation struct {
	device  *Device
	purpose purpose
	bytes   uint64
	// parts has one element, a backend.Buffer, unless the purpose is weights.
	parts []backend.Memory
	// A buffer starts at base in its space. Imported buffers may alias others, so overlap is judged by these.
	space uintptr
	base  uint64
	// releaseFile lets go of the mapping behind weights.
	releaseFile func() error

	closed     atomic.Bool
	references atomic.Int64
	// streams counts the streams that have work on it in flight.
	streams atomic.Int32
}

// reserve books size bytes before the driver is asked for them, and returns their owner's reference.
func (d *Device) reserve(purpose purpose, size uint64) (*allocation, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var used uint64
	for _, bytes := range d.used {
		used += bytes
	}
	needed := routing.SaturatingAdd(used, size)
	if d.target.Backend == routing.CPU {
		// The CPU reads weights where they already are.
		if needed -= d.used[forWeights]; purpose == forWeights {
			needed = 0
		}
	}
	if limit := d.target.Limits.MemoryBytes; needed > limit {
		return nil, fmt.Errorf("%w: %d more bytes, with %d of %d in use", ErrOutOfMemory, size, used, limit)
	}
	reserved := &allocation{device: d, purpose: purpose, bytes: size}
	reserved.references.Store(1)
	d.used[purpose] += size
	d.allocations[reserved] = struct{}{}
	return reserved, nil
}

// settle replaces the booked size with what the executor says it took.
func (a *allocation) settle() {
	var taken uint64
	for _, part := range a.parts {
		taken += part.Bytes()
	}
	a.device.mu.Lock()
	defer a.device.mu.Unlock()
	a.device.used[a.purpose] += taken - a.bytes
	a.bytes = taken
}

// retain adds a reference, unless the memory is already freed.
func (a *allocation) retain() bool {
	for {
		count := a.references.Load()
		if count == 0 {
			return false
		}
		if a.references.CompareAndSwap(count, count+1) {
			return true
		}
	}
}

func (a *allocation) release() error {
	if a.references.Add(-1) > 0 {
		return nil
	}
	var err error
	for _, part := range a.parts {
		err = errors.Join(err, part.Close())
	}
	if a.releaseFile != nil {
		err = errors.Join(err, a.releaseFile())
	}
	a.device.mu.Lock()
	defer a.device.mu.Unlock()
	a.device.used[a.purpose] -= a.bytes
	delete(a.device.allocations, a)
	return err
}

// close drops the owner's reference.
func (a *allocation) close() error {
	if a.closed.Swap(true) {
		return ErrClosed
	}
	return a.release()
}

// closeForUser is close, for a caller that may race with Device.Close.
func (a *allocation) closeForUser() error {
	if err := a.device.enter(); err != nil {
		return err
	}
	defer a.device.leave()
	return a.close()
}
