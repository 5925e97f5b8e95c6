package ggmlcap

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

// maxArgumentBytes is the most that Metal's setBytes takes, less room for the pointers beside it on CUDA.
const maxArgumentBytes = 2048

// Access says what a caller's kernel does with one of its buffers.
type Access uint8

// The kinds of access.
const (
	// Undeclared makes the kernel a full barrier: no other launch overlaps it.
	Undeclared Access = iota
	Reads
	// Writes covers reading too.
	Writes
)

// KernelSpec describes one launch of a caller's own kernel.
//
// In MSL, buffer i is [[buffer(i)]], Arguments is the buffer after them, and shared memory is [[threadgroup(0)]].
// In CUDA C++ the kernel is extern "C", and takes a pointer for each buffer, then Arguments by value.
type KernelSpec struct {
	// Source is in the device's language, and Name is a kernel in it. Each source text is compiled once.
	Source, Name string
	// Host stands in for Source on the CPU. It is called once for each launch, and must not use the stream.
	Host func(buffers [][]byte)
	// Geometry counts groups in Grid, and the threads of each in Threads. An axis left at 0 is 1.
	routing.Geometry
	// Buffers has an element for each buffer.
	Buffers []Access
	// Arguments is nil, or a struct of fixed-size fields that is laid out without padding.
	Arguments any
}

// Kernel is a caller's kernel with its geometry and arguments. It needs no closing.
type Kernel struct {
	device   *Device
	name     string
	buffers  int
	prepared backend.Prepared
}

// Compile prepares a caller's kernel, to be launched between ops and inside recordings.
func (d *Device) Compile(spec KernelSpec) (*Kernel, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.leave()
	compiler, ok := d.executor.(backend.Compiler)
	if !ok {
		return nil, d.unsupported("run a caller's kernel")
	}
	custom, err := spec.custom(&d.target)
	if err != nil {
		return nil, fmt.Errorf("kernel %q: %w", spec.Name, err)
	}
	prepared, err := compiler.PrepareCustom(custom)
	if err != nil {
		return nil, err
	}
	return &Kernel{d, spec.Name, len(spec.Buffers), prepared}, nil
}

func (spec *KernelSpec) custom(target *routing.Target) (_ *backend.Custom, err error) {
	const maxBuffers = 30 // Metal has 31 slots, and Arguments takes one
	switch onCPU := target.Backend == routing.CPU; {
	case onCPU && spec.Host == nil:
		return nil, invalid("the CPU needs a Host function")
	case !onCPU && (spec.Source == "" || spec.Name == ""):
		return nil, invalid("%s needs Source and Name", target.Backend)
	case len(spec.Buffers) > maxBuffers:
		return nil, invalid("%d buffers, but a kernel takes at most %d", len(spec.Buffers), maxBuffers)
	}
	custom := &backend.Custom{
		Source: spec.Source, Name: spec.Name, Host: spec.Host, Geometry: spec.Geometry,
		Barrier: len(spec.Buffers) == 0 || slices.Contains(spec.Buffers, Undeclared),
	}
	for _, access := range spec.Buffers {
		custom.Writes = append(custom.Writes, access != Reads)
	}
	for axis := range custom.Grid {
		custom.Grid[axis], custom.Threads[axis] = max(custom.Grid[axis], 1), max(custom.Threads[axis], 1)
	}
	if target.Backend == routing.CPU {
		return custom, nil
	}
	if refusal := target.CheckDispatch(routing.Dispatch{Kernel: spec.Name, Geometry: custom.Geometry}); refusal != nil {
		return nil, refusal
	}
	if spec.Arguments != nil {
		if custom.Arguments, err = binary.Append(nil, binary.LittleEndian, spec.Arguments); err != nil {
			return nil, invalid("%v", err)
		}
	}
	if len(custom.Arguments) > maxArgumentBytes {
		return nil, invalid("%d bytes of arguments, but a kernel takes at most %d", len(custom.Arguments), maxArgumentBytes)
	}
	return custom, nil
}

// Launch queues a caller's kernel. Each buffer's range is all that the kernel may touch through it.
func (s *Stream) Launch(kernel *Kernel, buffers ...Buffer) error {
	if err := s.lock(); err != nil {
		return err
	}
	defer s.mu.Unlock()
	switch {
	case kernel == nil || kernel.device != s.device:
		return invalid("the kernel is not this device's")
	case len(buffers) != kernel.buffers:
		return invalid("kernel %q takes %d buffers, not %d", kernel.name, kernel.buffers, len(buffers))
	}
	s.spans = s.spans[:0]
	for i := range buffers {
		buffer := &buffers[i]
		err := buffer.check(s.device)
		if err == nil {
			err = s.hold(buffer.allocation)
		}
		if err != nil {
			return fmt.Errorf("kernel %q, buffer %d: %w", kernel.name, i, err)
		}
		s.spans = append(s.spans, backend.Span{Memory: buffer.allocation.parts[0], Offset: buffer.offset, Bytes: buffer.size})
	}
	return s.send(&kernel.prepared, s.spans)
}
