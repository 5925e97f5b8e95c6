package conformance

import (
	"fmt"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// shape is the size of the weights. Dense entry points use one matrix of it.
type shape struct{ rows, cols, matrices, topK uint32 }

// raggedShape misses every tile: the rows pass 128 by a few, and K is an odd number of blocks.
func raggedShape(weights ggml.Type) shape { return shape{133, oddBlocks(weights, 300), 5, 3} }

// oddBlocks returns the least K from atLeast on that is an odd number of blocks.
func oddBlocks(weights ggml.Type, atLeast uint32) uint32 {
	block := weights.BlockValues()
	return ((atLeast+block-1)/block | 1) * block
}

// variant is an entry point at a token count, with the settings that lead to one of its routes.
type variant struct {
	entrypoint capability.Entrypoint
	tokens     uint32
	settings   []setting
}

type setting struct {
	name  string
	apply func(*capability.Request)
}

var (
	bias     = setting{"bias", func(r *capability.Request) { r.Options.Bias = true }}
	scale    = setting{"scale", func(r *capability.Request) { r.Options.ExpertScale = true }}
	exact    = setting{"exact", func(r *capability.Request) { r.Options.Exact = true }}
	anyCount = setting{"invariant", func(r *capability.Request) { r.Options.BatchInvariant = true }}
	noWidth  = setting{"no_mvn", func(r *capability.Request) { r.Routing.DenseDecodeMvn = false }}
	mvExt    = setting{"mv_ext", func(r *capability.Request) { r.Routing.DenseDecodeMvExt = true }}
	small    = setting{"small_tile", func(r *capability.Request) { r.Routing.AllowDenseLargeTileMm = false }}
	slotted  = setting{"slotted", func(r *capability.Request) { r.Invocation.Slotted = true }}
	// early groups by expert from 3 tokens on.
	early = setting{"early", func(r *capability.Request) { r.Routing.ExpertMmThreshold = 2 }}
	simd  = setting{"simd", func(r *capability.Request) {
		r.Routing.DenseTensorMm, r.Routing.ExpertTensorMm = routing.ForceSimd, routing.ForceSimd
	}}
	otherNr2 = setting{"other_nr2", func(r *capability.Request) {
		policy := &r.Routing
		for _, field := range []*bool{&policy.DenseQ6kMvNr2, &policy.DenseQ8_0MvNr2, &policy.ExpertQ6kMvNr2, &policy.ExpertQ8_0MvNr2} {
			*field = !*field
		}
	}}
	// padded leaves one block between experts, which keeps them as aligned as a GGUF file's would be.
	padded = setting{"padded", func(r *capability.Request) { r.Invocation.ExpertStrideBytes += uint64(r.Type.BlockBytes()) }}
	// strided lays the input out as [tokens, batch, K], with a gap after each row.
	strided = setting{"strided", func(r *capability.Request) {
		in := &r.Invocation
		in.Strided, in.BatchBytes = true, uint64(in.K)*4&^31+64
		in.RowBytes = in.BatchBytes * uint64(in.Batch)
	}}
)

func at(entrypoint capability.Entrypoint, tokens uint32, settings ...setting) variant {
	return variant{entrypoint, tokens, settings}
}

const (
	dense      = capability.DenseAuto
	batchedMv  = capability.DenseBatchedMv
	batchedMm  = capability.DenseBatchedMm
	permuted   = capability.DensePerm021Bf16
	gateUp     = capability.DenseGateUpSiluPair
	expertAuto = capability.ExpertAutoAllocated
	expertMv   = capability.ExpertForceMv
	pooled     = capability.ExpertPooled
	pooledPair = capability.ExpertPooledPair
	swiGLU     = capability.ExpertSwiGluDownQ4
	gather     = capability.EmbeddingGather
)

// everyRoute reaches each route of each entry point, for the types that have it.
var everyRoute = []variant{
	at(dense, 1), at(dense, 1, otherNr2, bias), at(dense, 3), at(dense, 8, bias), at(dense, 5, noWidth, mvExt),
	at(dense, 4, noWidth), at(dense, 9, bias), at(dense, 37, simd), at(dense, 70, small), at(dense, 131),
	at(dense, 19, anyCount), at(dense, 2, exact), at(dense, 21, exact, bias),
	at(batchedMv, 1, otherNr2), at(batchedMv, 5, bias), at(batchedMm, 19, bias), at(batchedMm, 11, strided, simd),
	at(permuted, 1), at(permuted, 35, bias),
	at(gateUp, 1), at(gateUp, 6, bias), at(gateUp, 41), at(gateUp, 13, simd, bias),
	at(expertAuto, 1), at(expertAuto, 4, otherNr2, padded, bias, scale), at(expertAuto, 67, padded),
	at(expertAuto, 7, early, simd, bias), at(expertMv, 33),
	at(pooled, 2), at(pooled, 35, bias, scale), at(pooled, 3, early, simd), at(pooled, 9, early, anyCount),
	at(pooled, 33, slotted), at(pooled, 5, slotted, early, simd, scale), at(pooled, 6, slotted, early, exact),
	at(pooledPair, 34, padded, bias, scale), at(pooledPair, 9, early, simd),
	at(swiGLU, 1), at(swiGLU, 5, padded, bias, scale),
	at(gather, 7),
}

// everySchedule has one matvec and one tiled variant of each kind of product.
var everySchedule = []variant{
	at(dense, 1), at(dense, 3), at(dense, 9, bias), at(dense, 37, simd), at(batchedMv, 5, bias), at(batchedMm, 11, strided, simd),
	at(permuted, 35, bias), at(gateUp, 1), at(gateUp, 13, simd, bias), at(expertAuto, 4, padded, bias, scale),
	at(expertAuto, 35), at(pooled, 5, slotted, early, simd, scale), at(pooledPair, 9, early), at(swiGLU, 1), at(gather, 7),
}

// on returns the variant's case for some weights. Its name is type/entry point/tokens and settings.
func (v variant) on(weights ggml.Type, size shape) testCase {
	const headDim = 32
	if v.entrypoint == permuted && size.cols%headDim != 0 {
		size.cols = (size.cols/headDim | 1) * headDim
	}
	stack := ggml.Stack{Type: weights, Rows: size.rows, Cols: size.cols, Matrices: size.matrices}
	stack.Stride = stack.MatrixBytes()
	invocation := capability.Invoke(v.entrypoint, stack, v.tokens)
	if invocation.Experts > 0 {
		invocation.TopK = size.topK
	}
	if v.entrypoint == permuted {
		invocation.HeadDim = headDim
	}
	c := testCase{fmt.Sprintf("%v/%s/m%d", weights, v.entrypoint, v.tokens), capability.NewRequest(invocation, weights)}
	for _, setting := range v.settings {
		setting.apply(&c.request)
		c.name += "," + setting.name
	}
	return c
}

// sized is on, with the shape in the name.
func (v variant) sized(weights ggml.Type, size shape) testCase {
	c := v.on(weights, size)
	c.name += fmt.Sprintf(",n%d,k%d", size.rows, size.cols)
	if c.request.Invocation.Experts > 0 {
		c.name += fmt.Sprintf(",top%dof%d", size.topK, size.matrices)
	}
	return c
}

// cross returns each variant on each type, at its ragged shape.
func cross(types []ggml.Type, variants []variant) (cases []testCase) {
	for _, weights := range types {
		for _, v := range variants {
			cases = append(cases, v.on(weights, raggedShape(weights)))
		}
	}
	return cases
}
