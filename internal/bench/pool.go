package bench

import (
	"errors"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/internal/tensor"
)

const viewAlignment = 256

// weightPool keeps copies of one stack loaded from case to case, and the blocks behind them from stack to stack.
type weightPool struct {
	blocks    []byte
	blockType ggml.Type
	stack     ggml.Stack
	copies    []*ggmlcap.Weights
}

// get returns copy index of total, each with blocks of its own.
func (p *weightPool) get(device *ggmlcap.Device, stack ggml.Stack, index, total int) (*ggmlcap.Weights, error) {
	step := arith.RoundUp(stack.Bytes(), uint64(stack.Type.BlockBytes())*viewAlignment)
	size := step * uint64(total)
	if stale := p.blockType != stack.Type || uint64(len(p.blocks)) < size; stale || p.stack != stack {
		if err := p.unload(); err != nil {
			return nil, err
		}
		if stale {
			if uint64(cap(p.blocks)) < size {
				p.blocks = make([]byte, size, size+size/4)
			}
			p.blocks, p.blockType = p.blocks[:size], stack.Type
			synth.Fill(stack.Type, p.blocks, 1)
		}
		p.stack = stack
	}
	for len(p.copies) <= index {
		loaded, err := device.Load(ggml.Blocks{Stack: stack, Data: p.blocks[step*uint64(len(p.copies)):][:stack.Bytes()]})
		if err != nil {
			return nil, err
		}
		p.copies = append(p.copies, loaded)
	}
	return p.copies[index], nil
}

func (p *weightPool) unload() (err error) {
	for _, loaded := range p.copies {
		err = errors.Join(err, loaded.Close())
	}
	p.copies = nil
	return err
}

// arenaKey tells apart what an arena holds: inputs of some type, or outputs.
type arenaKey struct {
	elementType ggml.Type
	output      bool
}

func arenaOf(slot job.Slot) arenaKey {
	if slot.IsOutput() {
		return arenaKey{output: true}
	}
	return arenaKey{elementType: slot.Type}
}

// arena is one buffer that lasts from case to case, and is cut into the operands of many ops.
type arena struct {
	buffer ggmlcap.Buffer
	next   uint64
}

// reserve starts the arena afresh, with at least size bytes. Inputs are Gaussian.
func (a *arena) reserve(device *ggmlcap.Device, key arenaKey, size uint64) (err error) {
	if a.next = 0; a.buffer.Size() >= size {
		return nil
	}
	if err := a.close(); err != nil {
		return err
	}
	if a.buffer, err = device.Allocate(size); err != nil || key.output {
		return err
	}
	pattern := tensor.FromFloats(key.elementType, synth.Gaussian(int(min(size, 4<<20)), 2))
	for offset := uint64(0); offset < size; offset += uint64(len(pattern)) {
		part := pattern[:min(uint64(len(pattern)), size-offset)]
		view, err := a.buffer.View(offset, uint64(len(part)))
		if err == nil {
			err = ggmlcap.Write(view, part)
		}
		if err != nil {
			return errors.Join(err, a.close())
		}
	}
	return nil
}

// begin goes back to the start unless size more bytes fit, so that one op's operands never overlap.
func (a *arena) begin(size uint64) {
	if a.next+size > a.buffer.Size() {
		a.next = 0
	}
}

func (a *arena) take(size uint64) (ggmlcap.Buffer, error) {
	view, err := a.buffer.View(a.next, size)
	a.next += arith.RoundUp(size, viewAlignment)
	return view, err
}

func (a *arena) close() (err error) {
	if a.buffer.Size() > 0 {
		err = a.buffer.Close()
	}
	*a = arena{}
	return err
}
