package ggml

import "fmt"

// Blocks is a stack together with its raw GGUF blocks.
type Blocks struct {
	Stack
	Data []byte

	mapping *mapping
}

// Validate checks the stack, and that Data covers it.
func (b Blocks) Validate() error {
	if err := b.Stack.Validate(); err != nil {
		return err
	}
	if uint64(len(b.Data)) < b.Bytes() {
		return fmt.Errorf("%w: %d x %d x %d of %v needs %d bytes, and the data has %d",
			ErrShape, b.Matrices, b.Rows, b.Cols, b.Type, b.Bytes(), len(b.Data))
	}
	return nil
}

// Mapped reports whether Data lies in a read-only file mapping, whose whole pages a device may share.
func (b Blocks) Mapped() bool { return b.mapping != nil && b.mapping.contains(b.Data) }

// Hold keeps Data valid, even if its file is closed, until release is called. It returns ErrClosed if the
// mapping is already gone. Calling release again does nothing.
func (b Blocks) Hold() (release func() error, err error) {
	if b.mapping == nil {
		return func() error { return nil }, nil
	}
	return b.mapping.hold()
}

// Row returns the blocks of one row of valid b.
func (b Blocks) Row(matrix, row uint32) []byte {
	return b.Data[uint64(matrix)*b.Stride+uint64(row)*b.RowBytes():][:b.RowBytes()]
}

// RowRange returns a view of count rows of every matrix, such as one half of a fused gate and up tensor.
func (b Blocks) RowRange(first, count uint32) (Blocks, error) {
	if err := b.checkRange(first, count, b.Rows, "rows"); err != nil {
		return Blocks{}, err
	}
	b.Rows = count
	return b.from(uint64(first) * b.RowBytes()), nil
}

// MatrixRange returns a view of count whole matrices.
func (b Blocks) MatrixRange(first, count uint32) (Blocks, error) {
	if err := b.checkRange(first, count, b.Matrices, "matrices"); err != nil {
		return Blocks{}, err
	}
	b.Matrices = count
	return b.from(uint64(first) * b.Stride), nil
}

func (b Blocks) checkRange(first, count, total uint32, what string) error {
	if count == 0 || uint64(first)+uint64(count) > uint64(total) {
		return fmt.Errorf("%w: %d %s from %d on are no range within %d", ErrShape, count, what, first, total)
	}
	return b.Validate()
}

func (b Blocks) from(offset uint64) Blocks {
	if b.Matrices == 1 {
		b.Stride = b.MatrixBytes()
	}
	b.Data = b.Data[offset:][:b.Bytes():b.Bytes()]
	return b
}
