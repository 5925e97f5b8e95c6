package metal

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing/metalplan"
)

// memory is size bytes of an MTLBuffer, from start on.
type memory struct {
	device      *device
	id          object
	start, size uint64
	// host is those bytes as the CPU sees them, if it may change them.
	host []byte
	// imported memory is left out of our residency set.
	imported bool
}

func (d *device) Allocate(size uint64) (backend.Buffer, error) {
	buffer, err := d.allocate(size)
	if err != nil {
		return nil, err
	}
	return buffer, nil
}

func (d *device) allocate(size uint64) (*memory, error) {
	buffer := &memory{device: d, size: size}
	return buffer, d.within(func(m *messenger) error {
		if size <= d.target.Limits.BufferBytes {
			buffer.id = m.get(d.id, selNewBufferWithLength, uintptr(max(size, 1)), storageShared)
		}
		if buffer.id == 0 {
			return fmt.Errorf("%w: Metal has no buffer of %d bytes", backend.ErrOutOfMemory, size)
		}
		buffer.host = unsafe.Slice(foreignBytes(m.send(buffer.id, selContents)), size)
		d.residency.add(m, buffer.id)
		return nil
	})
}

// Load shares the pages of a mapped file, and copies anything else.
func (d *device) Load(blocks ggml.Blocks) (backend.Memory, error) {
	resident := metalplan.Resident(blocks.Stack)
	if resident == blocks.Stack && blocks.Mapped() {
		if view := d.view(blocks.Data[:blocks.Bytes()]); view != nil {
			return view, nil
		}
	}
	buffer, err := d.allocate(resident.Bytes())
	if err != nil {
		return nil, err
	}
	for matrix := range uint64(blocks.Matrices) {
		copy(buffer.host[matrix*resident.Stride:], blocks.Data[matrix*blocks.Stride:][:blocks.MatrixBytes()])
	}
	return buffer, nil
}

// view wraps the pages around mapped bytes, or returns nil if Metal will not. Each tensor has a view of its own, so
// a file may be larger than any buffer, and only the tensors in use are made resident.
func (d *device) view(mapped []byte) *memory {
	const offsetAlignment = 4
	page, size := uint64(os.Getpagesize()), uint64(len(mapped))
	address := uint64(uintptr(unsafe.Pointer(unsafe.SliceData(mapped))))
	if address%offsetAlignment != 0 || size > d.target.Limits.BufferBytes {
		return nil
	}
	view := &memory{device: d, start: address % page, size: size}
	_ = d.within(func(m *messenger) error {
		length := arith.RoundUp(view.start+size, page)
		view.id = m.get(d.id, selNewBufferWithBytesNoCopy, uintptr(address-view.start), uintptr(length), storageShared, 0)
		if view.id != 0 {
			d.residency.add(m, view.id)
		}
		return nil
	})
	if view.id == 0 {
		return nil
	}
	return view
}

func (b *memory) Bytes() uint64 { return b.size }

func (b *memory) Handle() uintptr { return uintptr(b.id) }

var errNotShared = errors.New("only a buffer in shared storage can be copied to and from the host")

func (b *memory) Write(offset uint64, source []byte) error {
	if b.host == nil {
		return fmt.Errorf("%w: %w", backend.ErrDevice, errNotShared)
	}
	copy(b.host[offset:], source)
	return nil
}

func (b *memory) Read(offset uint64, destination []byte) error {
	if b.host == nil {
		return fmt.Errorf("%w: %w", backend.ErrDevice, errNotShared)
	}
	copy(destination, b.host[offset:])
	return nil
}

func (b *memory) Close() error {
	return b.device.within(func(m *messenger) error {
		if !b.imported {
			b.device.residency.remove(m, b.id)
		}
		m.release(b.id)
		b.id, b.host = 0, nil
		return nil
	})
}
