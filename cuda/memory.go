package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// uploadBytes is about how much of a tensor is on the device in its raw form while it loads.
const uploadBytes = 32 << 20

type memory struct {
	device   *device
	address  deviceAddress
	size     uint64
	borrowed bool
}

func (d *device) Allocate(size uint64) (backend.Buffer, error) {
	m := &memory{device: d, size: size}
	if err := d.do(fmt.Sprintf("allocating %d bytes", size), func() status { return d.driver.Allocate(&m.address, size) }); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *memory) Bytes() uint64 { return m.size }

func (m *memory) Close() error {
	if m.borrowed {
		return nil
	}
	return m.device.do("freeing memory", func() status { return m.device.Free(m.address) })
}

func (m *memory) Write(offset uint64, source []byte) error {
	return m.writeOn(m.device.copies, offset, source)
}

func (m *memory) writeOn(stream uintptr, offset uint64, source []byte) error {
	return m.transfer(m.device.CopyToDevice, stream, offset, source)
}

func (m *memory) Read(offset uint64, destination []byte) error {
	return m.transfer(m.device.CopyToHost, m.device.copies, offset, destination)
}

func (m *memory) transfer(function, stream uintptr, offset uint64, host []byte) error {
	const doing = "copying between host and device"
	c := m.device.callers.Get().(*caller)
	defer m.device.callers.Put(c)
	c.pinner.Pin(unsafe.SliceData(host))
	defer c.pinner.Unpin()
	to, from := uintptr(m.address)+uintptr(offset), uintptr(unsafe.Pointer(unsafe.SliceData(host)))
	if function == c.CopyToHost {
		to, from = from, to
	}
	if err := c.callInContext(doing, function, to, from, uintptr(len(host)), stream); err != nil {
		return err
	}
	return c.callInContext(doing, c.AwaitStream, stream)
}

// Load repacks the blocks on the device, a few strips at a time.
func (d *device) Load(blocks ggml.Blocks) (backend.Memory, error) {
	resident, err := d.Allocate(cudaplan.Planner{}.ResidentBytes(&d.target, blocks.Stack))
	if err != nil {
		return nil, err
	}
	if err := d.repack(resident, blocks); err != nil {
		return nil, errors.Join(err, resident.Close())
	}
	return resident, nil
}

func (d *device) repack(resident backend.Memory, blocks ggml.Blocks) (err error) {
	layout, stripBytes := cudaplan.LayoutOf(routing.Part{Stack: blocks.Stack}), cudaplan.StripRows*blocks.RowBytes()
	batch := uint32(min(max(uploadBytes/stripBytes, 1), uint64(layout.Strips)))
	raw, err := d.Allocate(uint64(batch) * stripBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, raw.Close()) }()
	s, err := d.newStream()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Wait(), s.Close()) }()

	for matrix := range uint64(blocks.Matrices) {
		rows := blocks.Data[matrix*blocks.Stride:][:blocks.MatrixBytes()]
		for first := uint32(0); first < layout.Strips; first += batch {
			launch := cudaplan.Repack(blocks.Stack, first, min(batch, layout.Strips-first))
			repack, err := d.Prepare(&launch)
			if err != nil {
				return err
			}
			rest := rows[uint64(first)*stripBytes:]
			if err := raw.(*memory).writeOn(s.handle, 0, rest[:min(uint64(len(rest)), raw.Bytes())]); err != nil {
				return err
			}
			if err := s.Send(repack, []backend.Span{{Memory: raw}, {Memory: resident, Offset: matrix * layout.MatrixBytes}}); err != nil {
				return err
			}
		}
	}
	return nil
}
