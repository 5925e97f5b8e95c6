package cudaplan

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// The resident layout, which cuda/kernels/layout.cuh draws. Kernels refuse to compile if a size here is wrong.
const (
	stripRows  = 16
	stepValues = 128
	unitGroups = 64
)

// format is how a type is stored once repacked.
type format struct {
	codeBits   uint32
	groupBytes uint32 // of scales, for 32 values
	stepBytes  uint32 // of scales, for 128 values
	// instructions is about how many a warp of the tile kernel spends on a unit. It only prices tiles.
	instructions uint32
}

var formats = map[ggml.Type]format{
	ggml.F32:     {32, 0, 0, 400},
	ggml.F16:     {16, 0, 0, 110},
	ggml.BF16:    {16, 0, 0, 240},
	ggml.Q4_0:    {4, 2, 0, 190},
	ggml.Q4_1:    {4, 4, 0, 210},
	ggml.Q5_0:    {5, 2, 0, 240},
	ggml.Q5_1:    {5, 4, 0, 260},
	ggml.Q8_0:    {8, 2, 0, 180},
	ggml.Q1_0:    {1, 0, 2, 210},
	ggml.Q2_0:    {2, 2, 0, 180},
	ggml.TQ1_0:   {2, 0, 2, 180},
	ggml.TQ2_0:   {2, 0, 2, 180},
	ggml.Q2_K:    {2, 2, 4, 250},
	ggml.Q3_K:    {3, 2, 2, 220},
	ggml.Q4_K:    {4, 2, 4, 220},
	ggml.Q5_K:    {5, 2, 4, 270},
	ggml.Q6_K:    {6, 2, 2, 280},
	ggml.IQ4_NL:  {4, 2, 0, 260},
	ggml.IQ4_XS:  {4, 1, 2, 280},
	ggml.MXFP4:   {4, 1, 0, 260},
	ggml.NVFP4:   {4, 2, 0, 280},
	ggml.IQ1_S:   {2, 2, 2, 195},
	ggml.IQ1_M:   {3, 2, 2, 250},
	ggml.IQ2_XXS: {3, 1, 2, 240},
	ggml.IQ2_XS:  {3, 2, 2, 250},
	ggml.IQ2_S:   {3, 2, 2, 250},
	ggml.IQ3_XXS: {4, 1, 2, 270},
	ggml.IQ3_S:   {4, 1, 2, 190},
}

// hasShortCodes says that decoding a byte of weights takes about as long as reading it.
func (j job) hasShortCodes() bool { return formats[j.Weights.Type].codeBits < 4 }

// UnitBytes is the repacked size of 16 rows by 128 columns.
func UnitBytes(t ggml.Type) uint32 {
	f := formats[t]
	return unitGroups*(4*f.codeBits+f.groupBytes) + stripRows*f.stepBytes
}

// Layout is the resident shape of a part, as kernels take it.
type Layout struct {
	MatrixBytes                   uint64
	Rows, Strips, Steps, Matrices uint32
	FirstRow, FirstMatrix         uint32
}

// LayoutOf returns the resident shape of a part.
func LayoutOf(part routing.Part) Layout {
	const factorBytes, cacheLine = 4 * stripRows, 128
	strips, steps := arith.CeilDiv(part.Rows, stripRows), arith.CeilDiv(part.Cols, stepValues)
	stripBytes := uint64(steps)*uint64(UnitBytes(part.Type)) + factorBytes
	return Layout{
		MatrixBytes: arith.RoundUp(boundedProduct(uint64(strips), stripBytes), cacheLine),
		Rows:        part.Rows, Strips: strips, Steps: steps, Matrices: part.Matrices,
		FirstRow: part.FirstRow, FirstMatrix: part.FirstMatrix,
	}
}

// TypeParameter is the kernel parameter that names the weight type.
const TypeParameter = "type"

func typedKernel(name string, t ggml.Type, parameters ...routing.Parameter) routing.Kernel {
	return routing.Kernel{Name: name, Parameters: append([]routing.Parameter{{Name: TypeParameter, Value: t.String()}}, parameters...)}
}
