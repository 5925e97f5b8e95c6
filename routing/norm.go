package routing

import "github.com/ggmlcap/ggmlcap/ggml"

// The routes of the norms.
const (
	RowNorm     Route = "row_norm"
	SkipRowNorm Route = "skip_row_norm"
)

// NormOverflowFactor scales down a row whose sum of squares is past the range of F32, so that none is.
const NormOverflowFactor = 0x1p-80

// Norm is any of the four norms, reduced to packed rows:
//
//	sum = X + Skip + Bias, added in F32 in that order and rounded to Type
//	Y   = (sum - mean) / sqrt(variance + Epsilon) * Scale + Shift
//
// The oracle has checked it: Rows and Width fit 31 bits, and Width is not zero.
type Norm struct {
	Type, ScaleType, ShiftType, BiasType ggml.Type
	// Centered is false for an RMS norm, whose mean is taken as zero.
	Centered    bool
	Rows, Width uint32
	Epsilon     float32

	// Skip finds each row of that operand. If SkipRepeats, the row is one value.
	Skip        Walk
	SkipRepeats bool

	// Operands has a size for just those operands that the op has, unless Rows is zero.
	Operands OperandBytes
}

// Has reports whether the op has an optional operand.
func (n *Norm) Has(operand Operand) bool { return n.Operands[operand] != 0 }

// Bindings lists every operand that a norm can have, in the order of its kernels. X and Y stand in for absent ones.
func (n *Norm) Bindings() (bindings []Binding) {
	for _, operand := range [...]Operand{X, Skip, Bias, Scale, Shift, Y, Sum, Mean, InvStd} {
		switch {
		case n.Has(operand):
		case operand.IsWritten():
			operand = Y
		default:
			operand = X
		}
		bindings = append(bindings, Binding{Operand: operand, Writes: operand.IsWritten()})
	}
	return bindings
}
