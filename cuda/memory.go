package cuda

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/ggmlcap/ggmlcap/internal/backend"
)

type memory struct {
	device   *device
	address  deviceAddress
	size     uint64
	borrowed bool
	arriving atomic.Bool // a lane may still be writing it
}

func (d *device) Allocate(size uint64) (backend.Buffer, error) {
	m, err := d.allocate(size, false)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// allocate is quicker for small sizes if pooled: the pool takes many megabytes from the system at once.
func (d *device) allocate(size uint64, pooled bool) (*memory, error) {
	m := &memory{device: d, size: size}
	doing := fmt.Sprintf("allocating %d bytes", size)
	err := d.inContext(func(c *caller) error {
		if !pooled {
			return d.check(c.Allocate(&m.address, size), doing)
		}
		return d.check(cmp.Or(c.AllocatePooled(&m.address, size, d.copies), c.call(c.AwaitStream, d.copies)), doing)
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (m *memory) Bytes() uint64 { return m.size }

// Close must come after all work on the memory: freeing what came from the pool waits for nothing.
func (m *memory) Close() error {
	if m.borrowed {
		return nil
	}
	return cmp.Or(m.awaitArrival(), m.device.do("freeing memory", func() status { return m.device.Free(m.address) }))
}

func (m *memory) Write(offset uint64, source []byte) error {
	return m.transfer(m.device.CopyToDevice, offset, source)
}

func (m *memory) Read(offset uint64, destination []byte) error {
	return m.transfer(m.device.CopyToHost, offset, destination)
}

func (m *memory) transfer(function uintptr, offset uint64, host []byte) error {
	const doing = "copying between host and device"
	c := m.device.callers.Get().(*caller)
	defer m.device.callers.Put(c)
	c.pinner.Pin(unsafe.SliceData(host))
	defer c.pinner.Unpin()
	to, from := uintptr(m.address)+uintptr(offset), uintptr(unsafe.Pointer(unsafe.SliceData(host)))
	if function == c.CopyToHost {
		to, from = from, to
	}
	if err := c.callInContext(doing, function, to, from, uintptr(len(host)), m.device.copies); err != nil {
		return err
	}
	return c.callInContext(doing, c.AwaitStream, m.device.copies)
}
