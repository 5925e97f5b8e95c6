package cpuplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Sizes that the planner, the executor and the kernels agree on.
const (
	// GroupValues activations share one scale when they are rounded to 8 bits.
	GroupValues = 32
	// GroupBytes is the size of a group of rounded activations, and the most that a group of unpacked weights takes.
	GroupBytes = 48
	// GroupScaleOffset is where the F32 scale lies in a group of rounded activations, after their bytes.
	GroupScaleOffset = GroupValues
	// StageValues activations are staged at a time.
	StageValues = 512
	// TileRows is a multiple of the rows of every microkernel.
	TileRows = 32
	// ByteDepth columns of weights are unpacked at a time for 8-bit activations.
	ByteDepth = 1024
	// FloatDepth columns are unpacked at a time for F32 activations.
	FloatDepth = 256
	// DotRows rows of float weights are multiplied at a time when they are not unpacked.
	DotRows = 4
	// DotValues of their columns make one step.
	DotValues = 16
	// Streams is how many runs of memory a worker prefetches side by side.
	Streams = 4
	// BatchWords is the size of one entry of Layout.Batches: matrix, first index into Order, count.
	BatchWords = 3

	cacheLine = 128
)

// Method is a way to multiply. Each adds an output's terms in one order, whatever the tokens beside it.
type Method string

// The methods.
const (
	Bytes  Method = "bytes"  // quantized weights by activations rounded to 8 bits
	Floats Method = "floats" // weights unpacked to F32 by F32 activations
	Dots   Method = "dots"   // float weights as they lie by F32 activations
)

// floatMethod chooses for float weights by the activation rows that each meets, and says if any token count would
// have given the same bits as one.
func floatMethod(instructions routing.Feature, rows uint64, invariant bool) (Method, bool) {
	const mostRowsForDots = 48
	switch {
	case instructions == Generic:
		return Floats, true
	case invariant || rows <= mostRowsForDots:
		return Dots, true
	default:
		return Floats, false
	}
}

// Region is a range of bytes.
type Region struct {
	Offset, Bytes uint64
}

// Of returns the region's bytes in memory.
func (r Region) Of(memory []byte) []byte { return memory[r.Offset:][:r.Bytes:r.Bytes] }

// arena hands out regions that share no cache line.
type arena struct {
	bytes uint64
}

func (a *arena) take(bytes uint64) Region {
	region := Region{a.bytes, bytes}
	a.bytes += arith.RoundUp(bytes, cacheLine)
	return region
}

// Layout is the argument of each launch of a product.
type Layout struct {
	routing.Product
	Part         routing.Part
	Instructions routing.Feature
	Method       Method
	// Terms is how many staged rows add up to one activation row. A second holds what rounding the first lost.
	// The second stack of a pair is multiplied by only the first SecondTerms of them.
	Terms, SecondTerms int
	// A task multiplies BlockRows rows of one matrix by one batch of at most BlockTokens activation rows.
	BlockRows, BlockTokens uint32

	// Staged holds the activations as the microkernels read them. It is empty if they read X itself.
	Staged         Region
	StagedRowBytes uint64
	// Order lists the output rows by expert, Batches cuts that list up, and Ends is the counting sort's table.
	Order, Batches, Ends Region
	// Workers holds one Scratch for each worker.
	Workers Region
	Scratch Scratch
}

// Scratch is the working memory of one worker.
type Scratch struct {
	Bytes uint64
	// Inputs holds the u64 offset of each activation row of a batch.
	Inputs Region
	// Edge is a zero-padded copy of weights or activations that do not fill a kernel's step.
	Edge Region
	// Unpacked and Floats hold weights as bytes with scales, and as F32.
	Unpacked, Floats Region
	Sums, Sums2      Region
}

// allot places the regions, and returns the size of the workspace.
func (l *Layout) allot(stagedRows, batches uint64, workers uint32) uint64 {
	var workspace arena
	l.Staged = workspace.take(stagedRows * uint64(l.Terms) * l.StagedRowBytes)
	if l.Form == routing.Experts {
		l.Order = workspace.take(4 * l.OutputRows())
		l.Batches = workspace.take(4 * BatchWords * batches)
		l.Ends = workspace.take(4 * uint64(l.Weights.Matrices))
	}
	l.Scratch = l.scratch()
	l.Workers = workspace.take(uint64(workers) * l.Scratch.Bytes)
	return workspace.bytes
}

func (l *Layout) scratch() Scratch {
	var (
		scratch Scratch
		worker  arena
	)
	rows, tokens := uint64(l.BlockRows), uint64(l.BlockTokens)*uint64(l.Terms)
	scratch.Inputs = worker.take(8 * tokens)
	scratch.Edge = worker.take(TileRows * ByteDepth) // half a tile at up to two bytes a value
	if l.Method != Bytes {
		scratch.Unpacked = worker.take(TileRows * FloatDepth / GroupValues * GroupBytes)
		scratch.Floats = worker.take(rows * FloatDepth * 4)
	} else {
		scratch.Unpacked = worker.take(rows * ByteDepth / GroupValues * GroupBytes)
	}
	scratch.Sums = worker.take(rows * tokens * 4)
	if l.Pair == routing.GateUp {
		scratch.Sums2 = worker.take(rows * tokens * 4)
	}
	scratch.Bytes = worker.bytes
	return scratch
}
