package metal

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/msl"
)

// checkOwn refuses a caller's object unless it understands a message of its supposed kind and belongs to the device.
func (d *device) checkOwn(m *messenger, handle object, kind string, typical selector) error {
	if !m.understands(handle, typical) || !m.understands(handle, selDevice) {
		return fmt.Errorf("%w: the handle is no %s", backend.ErrDevice, kind)
	}
	if m.get(handle, selDevice) != d.id {
		return fmt.Errorf("%w: the %s belongs to another MTLDevice", backend.ErrDevice, kind)
	}
	return nil
}

func (d *device) ImportBuffer(handle uintptr, size uint64) (backend.Buffer, error) {
	buffer := &memory{device: d, id: object(handle), size: size, imported: true}
	err := d.within(func(m *messenger) error {
		if err := d.checkOwn(m, buffer.id, "MTLBuffer", selContents); err != nil {
			return err
		}
		if length := uint64(m.send(buffer.id, selLength)); length < size {
			return fmt.Errorf("%w: the MTLBuffer has %d bytes, not %d", backend.ErrDevice, length, size)
		}
		options := m.send(buffer.id, selResourceOptions)
		if options&hazardMask == hazardUntracked {
			return fmt.Errorf("%w: the MTLBuffer is untracked, so Metal would not order the work on it: create it with hazard tracking", backend.ErrDevice)
		}
		if options&storageMask == storageShared {
			buffer.host = unsafe.Slice(foreignBytes(m.send(buffer.id, selContents)), size)
		}
		m.retain(buffer.id)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return buffer, nil
}

func (d *device) ImportStream(handle uintptr) (backend.Stream, error) {
	s := d.newStream()
	err := d.within(func(m *messenger) error {
		if err := d.checkOwn(m, object(handle), "MTLCommandQueue", selCommandBuffer); err != nil {
			return err
		}
		s.queue, s.imported = m.retain(object(handle)), true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *stream) Borrow(commandBuffer uintptr) error {
	m, commands := &s.encoder.messenger, object(commandBuffer)
	m.enter()
	defer m.leave()
	if err := s.device.checkOwn(m, commands, "MTLCommandBuffer", selWaitUntilCompleted); err != nil {
		return err
	}
	if isCommitted(m, commands) {
		return fmt.Errorf("%w: the MTLCommandBuffer is already committed", backend.ErrDevice)
	}
	// Launches that are held back go into the new command buffer, ahead of later ones.
	s.submit()
	if m.get(commands, selCommandQueue) != s.queue {
		s.inFlight = s.retire(s.inFlight, len(s.inFlight))
	}
	if len(s.borrowed) >= maxInFlight && isCommitted(m, s.borrowed[0]) {
		s.borrowed = s.retire(s.borrowed, 1)
	}
	s.borrowed, s.lending = append(s.borrowed, m.retain(commands)), true
	return nil
}

func isCommitted(m *messenger, commands object) bool {
	return m.send(commands, selStatus) >= statusCommitted
}

func (s *stream) borrowedAreCommitted() bool {
	for _, commands := range s.borrowed {
		if !isCommitted(&s.encoder.messenger, commands) {
			return false
		}
	}
	return true
}

// followBorrowed reports whether our next command buffer is sure to run after the borrowed ones.
// Metal orders those of one queue; for those of another it waits.
func (s *stream) followBorrowed() bool {
	if !s.borrowedAreCommitted() {
		return false
	}
	if slices.ContainsFunc(s.borrowed, func(commands object) bool { return s.encoder.get(commands, selCommandQueue) != s.queue }) {
		s.borrowed = s.retire(s.borrowed, len(s.borrowed))
	}
	return true
}

// maxInlineBytes is the most that setBytes takes.
const maxInlineBytes = 4096

func (d *device) PrepareCustom(custom *backend.Custom) (backend.Prepared, error) {
	ready := &prepared{
		Geometry: custom.Geometry, arguments: slices.Clone(custom.Arguments),
		accesses: make([]access, len(custom.Writes)), exclusive: custom.Barrier,
	}
	if slots := len(custom.Writes) + min(len(custom.Arguments), 1); slots > bufferSlots || len(custom.Arguments) > maxInlineBytes {
		return nil, fmt.Errorf("%w: %s has %d parameters and %d bytes of arguments, and Metal takes %d and %d",
			backend.ErrCompile, custom.Name, slots, len(custom.Arguments), bufferSlots, maxInlineBytes)
	}
	for i, writes := range custom.Writes {
		ready.accesses[i] = reading
		if writes {
			ready.accesses[i] = writing
		}
	}
	return d.complete(ready, pipelineKey{custom.Name, custom.Source}, func() (msl.Source, error) {
		return msl.Source{Text: custom.Source, Function: custom.Name, Language: d.newestLanguage}, nil
	})
}
