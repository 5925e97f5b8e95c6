package metal

import (
	"fmt"
	"unsafe"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

// bufferSlots is the size of a kernel's argument table.
const bufferSlots = 31

// region is a range of an MTLBuffer.
type region struct {
	buffer     object
	start, end uint64
}

// batch is a list of launches, and the regions of each in turn.
type batch struct {
	launches []*prepared
	regions  []region
	work     uint64
}

func (b *batch) add(launch *prepared, spans []backend.Span) {
	b.launches, b.work = append(b.launches, launch), b.work+launch.work
	for i := range spans {
		span := &spans[i]
		memory := span.Memory.(*memory)
		start := memory.start + span.Offset
		b.regions = append(b.regions, region{memory.id, start, start + span.Bytes})
	}
}

func (b *batch) reset() { b.launches, b.regions, b.work = b.launches[:0], b.regions[:0], 0 }

// encoder writes batches into command buffers.
type encoder struct {
	messenger
	concurrent bool
	hazards    hazards
	bound      bindings
	observer   func(routing.Dispatch)
}

// bindings is what a compute encoder holds from earlier launches. Neighbouring launches share most of it.
type bindings struct {
	state   object
	shared  uint64
	buffers [bufferSlots]object
	offsets [bufferSlots]uint64
}

func (e *encoder) encode(commands object, batch *batch) error {
	dispatchType := uintptr(dispatchSerial)
	if e.concurrent {
		dispatchType = dispatchConcurrent
	}
	compute := e.get(commands, selComputeCommandEncoderWithDispatchType, dispatchType)
	if compute == 0 {
		return fmt.Errorf("%w: Metal gave no compute encoder", backend.ErrDevice)
	}
	// Metal ends the process if an open encoder is released, so not even an observer's panic may skip this.
	defer e.send(compute, selEndEncoding)

	// Metal itself orders one encoder after another.
	e.hazards.reset()
	e.bound = bindings{}
	regions := batch.regions
	for _, launch := range batch.launches {
		own := regions[:len(launch.accesses)]
		regions = regions[len(own):]
		if e.concurrent && e.hazards.needBarrier(launch, own) {
			e.send(compute, selMemoryBarrierWithScope, scopeBuffers)
		}
		e.bind(compute, launch, own)
		e.sendTriples(compute, selDispatchThreadgroups, launch.Grid, launch.Threads)
		if e.observer != nil {
			e.observer(routing.Dispatch{
				Kernel: launch.pipeline.name, Grid: launch.Grid, Threads: launch.Threads, SharedBytes: uint32(e.bound.shared),
			})
		}
	}
	return nil
}

func (e *encoder) bind(compute object, launch *prepared, regions []region) {
	bound := &e.bound
	if state := launch.pipeline.state; bound.state != state {
		bound.state = state
		e.send(compute, selSetComputePipelineState, uintptr(state))
	}
	e.bindBuffers(compute, regions)
	if arguments := launch.arguments; len(arguments) > 0 {
		bound.buffers[len(regions)] = 0
		e.send(compute, selSetBytes, uintptr(unsafe.Pointer(&arguments[0])), uintptr(len(arguments)), uintptr(len(regions)))
	}
	if shared := launch.sharedLength(); bound.shared != shared {
		bound.shared = shared
		e.send(compute, selSetThreadgroupMemoryLength, uintptr(shared), 0)
	}
}

// bindBuffers sends each run of slots that has changed in one message.
func (e *encoder) bindBuffers(compute object, regions []region) {
	buffers, offsets := &e.bound.buffers, &e.bound.offsets
	for next := 0; next < len(regions); next++ {
		first := next
		for ; next < len(regions) && (buffers[next] != regions[next].buffer || offsets[next] != regions[next].start); next++ {
			buffers[next], offsets[next] = regions[next].buffer, regions[next].start
		}
		if next > first {
			// The last two words are an NSRange.
			e.send(compute, selSetBuffers, uintptr(unsafe.Pointer(&buffers[first])), uintptr(unsafe.Pointer(&offsets[first])),
				uintptr(first), uintptr(next-first))
		}
	}
}
