package cudaplan

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Gemm schedules a MatMul or Gemm.
func (Planner) Gemm(target *routing.Target, gemm *routing.Gemm) (routing.Schedule, error) {
	g := gemmJob{target, gemm}
	switch {
	case g.K == 0:
		return routing.Schedule{Launches: []routing.Launch{g.tiles()}, BatchInvariant: true}, nil
	case (g.M == 1 && try("library", 0) == 0) || g.BatchInvariant:
		return routing.Schedule{Launches: []routing.Launch{g.gemv()}, BatchInvariant: !g.Swapped}, nil
	case g.fitsFewRows() && try("library", 0) == 0:
		return routing.Schedule{Launches: []routing.Launch{g.fewRows()}}, nil
	}
	if schedule, ok := g.library(); ok {
		return schedule, nil
	}
	return routing.Schedule{Launches: []routing.Launch{g.tiles()}}, nil
}

// gemmJob is one MatMul or Gemm on one target.
type gemmJob struct {
	target *routing.Target
	*routing.Gemm
}

func (g gemmJob) launch(name string, geometry routing.Geometry, parameters ...routing.Parameter) routing.Launch {
	return routing.Launch{
		Kernel:   routing.Kernel{Name: name, Parameters: append([]routing.Parameter{valueParameter("value", g.Type)}, parameters...)},
		Geometry: geometry, Bindings: g.Bindings(), Arguments: g.Arguments(),
	}
}

// depthRun is the run in which each line of a view can be read, given the strides along and between its lines.
func (g gemmJob) depthRun(view *routing.View, along, between uint64) uint32 {
	if along != 1 {
		return 1
	}
	return runOf(g.Type, view.Batches.StrideBits()|between|uint64(g.K))
}

func (g gemmJob) leftRun() uint32 { return g.depthRun(&g.Left, g.Left.ColStride, g.Left.RowStride) }

func (g gemmJob) rightRun() uint32 { return g.depthRun(&g.Right, g.Right.RowStride, g.Right.ColStride) }

// gemv takes its shape from Right alone, so that an output's bits do not depend on the rows.
func (g gemmJob) gemv() routing.Launch {
	deep := g.Right.RowStride == 1
	var run, own, groups, slices, steps, warpSlices uint32
	if deep {
		run, own, steps = g.rightRun(), try("own", 4), try("steps", 2)
		slices = min(powerOfTwoAbove(ceilDiv(g.K, run*steps)), try("slices", 256))
		groups, warpSlices = max(128/slices, 1), min(slices, 32)
	} else {
		run, steps = 1, try("steps", 8)
		if g.Right.ColStride == 1 {
			run = runOf(g.Type, g.Right.Batches.StrideBits()|g.Right.RowStride|uint64(g.N))
		}
		// Narrower blocks waste more of each memory access, but there must be about one for each multiprocessor.
		const sectorBytes = 32
		own, groups = run, min(32, powerOfTwoAbove(ceilDiv(g.N, run)))
		for groups*run*g.Type.BlockBytes() > sectorBytes && g.K >= 1024 && ceilDiv(g.N, groups*run)*8 < g.target.Cores*7 {
			groups /= 2
		}
		groups = try("groups", groups)
		warpSlices = 32 / groups
		slices = max(min(powerOfTwoAbove(ceilDiv(g.K, steps)), try("threads", 1024)/groups), warpSlices)
	}
	blocks := uint64(g.Batches) * uint64(g.M) * uint64(ceilDiv(g.N, groups*own))
	return g.launch("gemv", geometry(blocks, groups*slices, slices/warpSlices*groups*own*4),
		routing.Number("deep", flag(deep)), routing.Number("run", run), routing.Number("own", own),
		routing.Number("groups", groups), routing.Number("slices", slices), routing.Number("steps", steps),
		routing.Number("left_runs", flag(deep && g.leftRun() >= run && run > 1)),
		routing.Number("prefetch", try("prefetch", 1)*steps), routing.Number("hint", try("hint", 0)))
}

func (g gemmJob) fitsFewRows() bool {
	const mostRows, run = 16, 8
	return g.M <= mostRows && g.leftRun() == run && g.rightRun() == run
}

func (g gemmJob) fewRows() routing.Launch {
	const stepDepth = 32
	eights, strips, steps := ceilDiv(g.M, 8), try("strips", 1), try("steps", 4)
	warps := min(powerOfTwoAbove(ceilDiv(g.K, steps*stepDepth)), try("warps", 8))
	blocks := uint64(g.Batches) * uint64(ceilDiv(g.N, 16*strips))
	return g.launch("gemm_few_rows", geometry(blocks, 32*warps, warps*8*eights*16*strips*4),
		routing.Number("brain", flag(g.Type == ggml.BF16)), routing.Number("eights", eights), routing.Number("strips", strips),
		routing.Number("warps", warps), routing.Number("steps", steps),
		routing.Number("prefetch", try("prefetch", 1)), routing.Number("hint", try("hint", 0)))
}

func (g gemmJob) tiles() routing.Launch {
	const side, threads, sharedBytes = 64, 256, 2 * 16 * (64 + 4) * 4
	blocks := uint64(g.Batches) * uint64(ceilDiv(g.M, side)) * uint64(ceilDiv(g.N, side))
	return g.launch("gemm_tiles", geometry(blocks, threads, sharedBytes))
}
