package cudaplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Gemm schedules a MatMul or Gemm.
func (Planner) Gemm(target *routing.Target, gemm *routing.Gemm) (routing.Schedule, error) {
	g := gemmJob{target, gemm}
	switch {
	case g.K == 0:
		return routing.Schedule{Launches: []routing.Launch{g.tiles()}, BatchInvariant: true}, nil
	case g.M == 1 || g.BatchInvariant:
		return g.gemv(), nil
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

type gemmArguments struct {
	routing.GemmArguments
	split
}

// split cuts the depth into pieces, whose F32 sums are added by a second launch.
type split struct {
	Count, Depth uint32
}

// launch takes the binding of the F32 sums between two launches, or Y if there are none.
func (g gemmJob) launch(name string, geometry routing.Geometry, sums routing.Binding, cut split, parameters ...routing.Parameter) routing.Launch {
	return routing.Launch{
		Kernel:   routing.Kernel{Name: name, Parameters: append([]routing.Parameter{valueParameter("value", g.Type)}, parameters...)},
		Geometry: geometry, Bindings: append(g.Bindings(), sums), Arguments: gemmArguments{g.Arguments(), cut},
	}
}

var noSums = read(routing.Y, true)

func (g gemmJob) outputs() uint64 { return uint64(g.Batches) * uint64(g.M) * uint64(g.N) }

func (g gemmJob) finish(sums routing.Binding, splits uint32) routing.Launch {
	const threads = 256
	return g.launch("gemm_finish", geometry(arith.CeilDiv(g.outputs(), threads), threads, 0), sums, split{Count: splits})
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

func (g gemmJob) tiles() routing.Launch {
	const side, threads, sharedBytes = 64, 256, 2 * 16 * (64 + 4) * 4
	blocks := uint64(g.Batches) * uint64(arith.CeilDiv(g.M, side)) * uint64(arith.CeilDiv(g.N, side))
	return g.launch("gemm_tiles", geometry(blocks, threads, sharedBytes), noSums, split{})
}
