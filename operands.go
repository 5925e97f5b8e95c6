package ggmlcap

import (
	"fmt"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Buffers names the buffers of a request: Buffers{routing.X: x, routing.Y: y}.
// A plan's Device.Program.Operands says which it has, and the least size of each.
//
// The workspace and the faults are always the stream's own. So are ExpertCounts and ExpertRows, unless a caller
// of a pooled entry point gives them.
type Buffers [routing.OperandCount]Buffer

// Operands are the weights and buffers of one request.
type Operands struct {
	W, W2   *Weights
	Buffers Buffers
}

var (
	errMissing    = invalid("it is missing")
	errUnexpected = invalid("this request does not take it from the caller")
	errForeign    = invalid("it belongs to another device")
)

func (o *Operands) check(program *program, device *Device) error {
	for operand := range routing.OperandCount {
		var err error
		if operand <= routing.W2 {
			err = o.checkWeights(operand, program, device)
		}
		if err == nil {
			err = o.checkBuffer(operand, program, device)
		}
		if err != nil {
			return fmt.Errorf("operand %v: %w", operand, err)
		}
	}
	return nil
}

func (o *Operands) weights() [2]*Weights { return [...]*Weights{routing.W: o.W, routing.W2: o.W2} }

func (o *Operands) checkWeights(operand routing.Operand, program *program, device *Device) error {
	switch weights, needed := o.weights()[operand], int(operand) < program.weightCount; {
	case weights == nil && !needed:
		return nil
	case !needed:
		return errUnexpected
	case weights == nil || weights.allocation == nil:
		return errMissing
	case weights.device != device:
		return errForeign
	case weights.allocation.closed.Load():
		return ErrClosed
	case weights.stack != program.Product.Weights:
		return invalid("it is %s, but the request is for %s", describe(weights.stack), describe(program.Product.Weights))
	}
	return nil
}

func describe(stack ggml.Stack) string {
	return fmt.Sprintf("%v [%d, %d, %d] with a stride of %d bytes", stack.Type, stack.Matrices, stack.Rows, stack.Cols, stack.Stride)
}

func (o *Operands) checkBuffer(operand routing.Operand, program *program, device *Device) error {
	buffer, size := &o.Buffers[operand], program.Operands[operand]
	isScratch := operand == routing.ExpertCounts || operand == routing.ExpertRows
	isStreams := operand == routing.Workspace || operand == routing.Faults || isScratch && !program.takesScratch
	switch {
	case buffer.allocation == nil && (size == 0 || isStreams || isScratch):
		return nil
	case isStreams || size == 0 && buffer.size > 0 && !isScratch && !program.takesEmpty[operand]:
		return errUnexpected
	}
	if err := buffer.check(device); err != nil {
		return err
	}
	if buffer.size < size {
		return invalid("it has %d bytes, but needs %d", buffer.size, size)
	}
	if !operand.IsWritten() {
		return nil
	}
	// Written operands come last, so each pair that holds one is met here.
	for other := range operand {
		if buffer.overlaps(size, &o.Buffers[other], program.Operands[other]) {
			return invalid("it is written, but overlaps operand %v", other)
		}
	}
	return nil
}

// check says why a kernel cannot be given b.
func (b *Buffer) check(device *Device) error {
	switch {
	case b.allocation == nil:
		return errMissing
	case b.allocation.device != device:
		return errForeign
	case b.allocation.closed.Load():
		return ErrClosed
	case b.start()%routing.OperandAlignment != 0:
		return invalid("it starts %d bytes past a multiple of %d", b.start()%routing.OperandAlignment, routing.OperandAlignment)
	}
	return nil
}

func (b *Buffer) start() uint64 { return b.allocation.base + b.offset }

// overlaps reports whether the first size bytes of b share any with the first otherSize bytes of other.
func (b *Buffer) overlaps(size uint64, other *Buffer, otherSize uint64) bool {
	return other.allocation != nil && b.allocation.space == other.allocation.space &&
		max(b.start(), other.start()) < min(b.start()+size, other.start()+otherSize)
}
