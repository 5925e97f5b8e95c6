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

func (o *Operands) check(program *program, device *Device) error {
	for index, weights := range [...]*Weights{routing.W: o.W, routing.W2: o.W2} {
		operand := routing.Operand(index)
		if index >= program.weightCount {
			if weights != nil {
				return unexpected(operand)
			}
		} else if err := weights.check(operand, program.Product.Weights, device); err != nil {
			return err
		}
	}
	for index := range o.Buffers {
		operand := routing.Operand(index)
		if err := o.checkBuffer(operand, program, device); err != nil {
			return err
		}
	}
	return nil
}

func unexpected(operand routing.Operand) error {
	return invalid("operand %v is given, but this request does not take it from the caller", operand)
}

func (w *Weights) check(operand routing.Operand, want ggml.Stack, device *Device) error {
	switch {
	case w == nil || w.allocation == nil:
		return invalid("operand %v is missing", operand)
	case w.stack != want:
		return invalid("operand %v is %s, but the request is for %s", operand, describe(w.stack), describe(want))
	}
	return checkOwner(operand, w.allocation, w.device == device)
}

func describe(stack ggml.Stack) string {
	return fmt.Sprintf("%v [%d, %d, %d] with a stride of %d bytes", stack.Type, stack.Matrices, stack.Rows, stack.Cols, stack.Stride)
}

func checkOwner(operand routing.Operand, memory *allocation, sameDevice bool) error {
	switch {
	case !sameDevice:
		return invalid("operand %v belongs to another device", operand)
	case memory.closed.Load():
		return closed("operand " + operand.String())
	}
	return nil
}

func (o *Operands) checkBuffer(operand routing.Operand, program *program, device *Device) error {
	buffer, size := &o.Buffers[operand], program.Operands[operand]
	isScratch := operand == routing.ExpertCounts || operand == routing.ExpertRows
	isStreams := operand == routing.Workspace || operand == routing.Faults || isScratch && !program.takesScratch
	switch {
	case buffer.allocation == nil && (size == 0 || isStreams || isScratch):
		return nil
	case buffer.allocation == nil:
		return invalid("operand %v is missing", operand)
	case isStreams || size == 0 && buffer.size > 0 && !isScratch:
		return unexpected(operand)
	case buffer.size < size:
		return invalid("operand %v has %d bytes, but needs %d", operand, buffer.size, size)
	case buffer.offset%routing.OperandAlignment != 0:
		return invalid("operand %v starts at byte %d, which is not a multiple of %d", operand, buffer.offset, routing.OperandAlignment)
	}
	if err := checkOwner(operand, buffer.allocation, buffer.allocation.device == device); err != nil {
		return err
	}
	if !operand.IsWritten() {
		return nil
	}
	// Written operands come last, so each pair that holds one is met here.
	for other := range operand {
		if buffer.overlaps(size, &o.Buffers[other], program.Operands[other]) {
			return invalid("operand %v is written, but overlaps operand %v", operand, other)
		}
	}
	return nil
}

// overlaps reports whether the first size bytes of b share any with the first otherSize bytes of other.
func (b *Buffer) overlaps(size uint64, other *Buffer, otherSize uint64) bool {
	return b.allocation == other.allocation && max(b.offset, other.offset) < min(b.offset+size, other.offset+otherSize)
}
