package routing

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
)

// The routes of MatMul and Gemm.
const (
	GemmOneRow Route = "gemv"
	GemmTiled  Route = "gemm"
)

// Activation is applied last. Its value is the name that JSON uses.
type Activation string

// The activations.
const (
	NoActivation Activation = ""
	ReLU         Activation = "relu"
	GELU         Activation = "gelu" // the tanh form
)

// Code is the number by which kernels know the activation: 0, 1 or 2, in the order above.
func (a Activation) Code() uint32 {
	switch a {
	case ReLU:
		return 1
	case GELU:
		return 2
	default:
		return 0
	}
}

// View says where the values of a batch of matrices lie. Strides count values, and are zero along an axis that is
// broadcast or has one step. Kernels take it as it is.
type View struct {
	Batches              Walk
	RowStride, ColStride uint64
}

// Transposed swaps rows and columns.
func (v View) Transposed() View {
	v.RowStride, v.ColStride = v.ColStride, v.RowStride
	return v
}

// Gemm is MatMul or Gemm, reduced to Y[Batches, M, N] = Activation(Alpha * Left·Right + Beta * C + Bias), with Y packed.
// The oracle has checked it: Batches×M, N and K fit 31 bits. If Y has any value, only K may be zero.
type Gemm struct {
	Route            Route
	Type             ggml.Type
	Batches, M, N, K uint32
	// Left is operand A and Right is B, unless Swapped: a product with one column is computed as its transpose,
	// in which the one value of the bias serves every column.
	Left, Right, C View
	Swapped        bool
	HasC, HasBias  bool
	Alpha, Beta    float32
	Activation     Activation
	// BatchInvariant asks that each row of A gets the bits that it would get alone.
	BatchInvariant bool

	Operands OperandBytes
}

// Factors names the operands behind Left and Right.
func (g *Gemm) Factors() (left, right Operand) {
	if g.Swapped {
		return B, A
	}
	return A, B
}

// BiasStride counts the values of the bias from one column to the next.
func (g *Gemm) BiasStride() uint32 {
	if g.Swapped {
		return 0
	}
	return 1
}

// Bindings lists left, right, C, bias and Y, in the order of the kernels. Y stands in for one that is absent or empty.
func (g *Gemm) Bindings() []Binding {
	read := func(operand Operand, present bool) Binding {
		if !present {
			operand = Y
		}
		return Binding{Operand: operand}
	}
	left, right := g.Factors()
	return []Binding{read(left, g.K > 0), read(right, g.K > 0), read(C, g.HasC), read(Bias, g.HasBias), {Operand: Y, Writes: true}}
}

// GemmArguments is the argument struct that the GPU kernels of a Gemm share.
type GemmArguments struct {
	Left, Right, C                        View
	Batches, M, N, K                      uint32
	HasC, HasBias, BiasStride, Activation uint32
	Alpha, Beta                           float32
}

// Arguments returns g as the GPU kernels take it.
func (g *Gemm) Arguments() GemmArguments {
	return GemmArguments{
		Left: g.Left, Right: g.Right, C: g.C, Batches: g.Batches, M: g.M, N: g.N, K: g.K,
		HasC: arith.Flag(g.HasC), HasBias: arith.Flag(g.HasBias),
		BiasStride: g.BiasStride(), Activation: g.Activation.Code(), Alpha: g.Alpha, Beta: g.Beta,
	}
}
