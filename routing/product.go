package routing

import "github.com/ggmlcap/ggmlcap/ggml"

// Form says which matrix of the stack each output row comes from.
type Form uint8

// The forms. Each lists its output, which is always packed F32.
const (
	Dense   Form = iota // y[tokens, N]: the one matrix
	Batched             // y[matrices, tokens, N]: matrix b for batch b
	Experts             // y[tokens, TopK, N]: matrix ids[token, slot]
	Gather              // y[tokens, K]: row ids[token] of the one matrix, decoded
)

// Input says how the activations are stored.
type Input uint8

// The inputs.
const (
	Rows     Input = iota // F32: row (batch, token) is at batch*BatchBytes + token*RowBytes
	Slotted               // F32 [tokens, TopK, K]: one row for each expert slot
	SwiGLU                // silu(X) * X2, both as Slotted
	Permuted              // BF16 [K/HeadDim, tokens, HeadDim]
)

// Pair says what a second stack of weights is for.
type Pair uint8

// The pairings.
const (
	Single     Pair = iota
	GateUp          // Y = silu(W·x + Bias) * (W2·x + Bias2)
	TwoOutputs      // Y from W, Y2 from W2
)

// Product is any entry point that reads weights, reduced to what kernels need to know.
// The oracle has checked it: no size in it is zero, and no operand's byte count overflows.
type Product struct {
	Route   Route
	Weights ggml.Stack
	Form    Form
	Input   Input
	Pair    Pair
	Tokens  uint32
	TopK    uint32 // 1 unless Form is Experts
	HeadDim uint32

	RowBytes, BatchBytes uint64

	Options Options
	Policy  Policy
	// ForcesMatvec is set if the caller asked for matvec kernels at any token count.
	ForcesMatvec bool
}

// OutputRows counts the rows of Y.
func (p *Product) OutputRows() uint64 {
	if p.Form == Batched {
		return uint64(p.Tokens) * uint64(p.Weights.Matrices)
	}
	return uint64(p.Tokens) * uint64(p.TopK)
}

// MostExpertTiles bounds the tiles of up to size rows that the lists of some experts make, whatever the ids are.
// Each expert in use may end in a tile of one row, and all other tiles are full.
func (p *Product) MostExpertTiles(experts, size uint32) uint64 {
	inUse := min(uint64(experts), p.OutputRows())
	return inUse + (p.OutputRows()-inUse)/uint64(size)
}

// Part is the piece of a stack that one device buffer holds: all of it, unless it is past the buffer limit.
// A stack of one is split by rows, at multiples of PartRowMultiple; any other by whole matrices.
// Kernels index outputs, biases, scales and ids as for the whole stack, and skip what other parts hold.
type Part struct {
	ggml.Stack
	FirstRow, FirstMatrix uint32
}

// PartRowMultiple keeps each part's first row on a tile edge.
const PartRowMultiple = 256
