package ggml

// Stack describes one or more matrices of one type and shape, Stride bytes apart.
// A dense weight is a stack of one; experts and batches are stacks of many.
type Stack struct {
	Type     Type
	Rows     uint32 // N: outputs
	Cols     uint32 // K: inputs
	Matrices uint32
	Stride   uint64
}

// RowBytes is the size of one row of a valid stack.
func (s Stack) RowBytes() uint64 {
	return uint64(s.Cols/s.Type.BlockValues()) * uint64(s.Type.BlockBytes())
}

// MatrixBytes is the size of one matrix of a valid stack.
func (s Stack) MatrixBytes() uint64 { return s.RowBytes() * uint64(s.Rows) }

// Bytes is the span of a valid stack, from its first byte to its last.
func (s Stack) Bytes() uint64 { return uint64(s.Matrices-1)*s.Stride + s.MatrixBytes() }

// Blocks is a stack together with its raw GGUF blocks.
type Blocks struct {
	Stack
	Data []byte
}

// Mapped reports whether Data lies in a read-only file mapping, whose whole pages a device may share.
func (b Blocks) Mapped() bool { return false }
