package metalplan

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// gemmArguments is GemmArgs in gemm.h.
type gemmArguments struct {
	Gemm   routing.GemmArguments
	Origin origin
	Groups uint32
}

// Gemm schedules a MatMul or Gemm.
func (Planner) Gemm(target *routing.Target, gemm *routing.Gemm) (routing.Schedule, error) {
	b := builder{target: target}
	launch, tiled := gemmTiles(target, gemm)
	var groups uint32
	if !tiled {
		launch, groups = gemv(gemm, b.helperThreads())
		b.schedule.BatchInvariant = gemm.BatchInvariant || gemm.M == 1 && !gemm.Swapped
	}
	launch.Bindings = gemm.Bindings()
	b.add(launch, func(start origin) any { return gemmArguments{gemm.Arguments(), start, groups} })
	return b.finish()
}

// gemmTiles picks a tile kernel, if there are rows to share one and the target has one.
func gemmTiles(target *routing.Target, gemm *routing.Gemm) (_ routing.Launch, found bool) {
	const rowsWorthWideTiles = 4 * wideTile
	name, stored, tokens := "simdgroup_gemm", elementF16, uint32(narrowTile)
	var sharedBytes uint32
	switch halves := gemm.Type == ggml.F16; {
	case gemm.M == 1 || gemm.K == 0 || gemm.BatchInvariant:
		return routing.Launch{}, false
	case halves && target.Has(Tensor):
		name, sharedBytes = "tensor_gemm", tensorTileBytes(tokens)
	case halves && target.Has(HalfMatrix):
		if gemm.M >= rowsWorthWideTiles {
			tokens = wideTile
		}
		sharedBytes = simdgroupTileBytes(tokens, stored)
	case target.Has(FloatMatrix):
		stored, sharedBytes = elementF32, simdgroupTileBytes(tokens, elementF32)
	default:
		return routing.Launch{}, false
	}
	return routing.Launch{
		Kernel:   valueKernel(name, gemm.Type, stored.parameter(), routing.Number("tokens", tokens)),
		Geometry: geometry([3]uint32{arith.CeilDiv(gemm.M, tokens), arith.CeilDiv(gemm.N, tileRows), gemm.Batches}, tileThreads, sharedBytes),
		Work:     uint64(tokens) * tileRows * (uint64(gemm.K) + memoryWork),
	}, true
}

// gemv puts neighbouring threads on neighbouring memory: a SIMD-group along a long column, or eight threads along a row.
func gemv(gemm *routing.Gemm, threads uint32) (_ routing.Launch, groups uint32) {
	const shortColumn = 256
	deep, groups := gemm.Right.RowStride == 1, uint32(8)
	switch {
	case deep && gemm.K > shortColumn:
		groups = threads / 32
	case deep:
		groups = threads / 8
	}
	return routing.Launch{
		Kernel:   valueKernel("gemv", gemm.Type, routing.Number("deep", arith.Flag(deep))),
		Geometry: geometry([3]uint32{arith.CeilDiv(gemm.N, 4*groups), gemm.M, gemm.Batches}, threads, threads*4*4),
		Work:     4 * uint64(groups) * (uint64(gemm.K) + 1) * memoryWork,
	}, groups
}
