package cudaplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// gemvShape holds the parameters of gemv.cu.
type gemvShape struct {
	deep                            bool
	run, own, groups, slices, steps uint32
}

// gemvShape depends on Right alone, so that an output's bits do not depend on the rows.
func (g gemmJob) gemvShape() (s gemvShape) {
	if g.Right.RowStride == 1 {
		s = gemvShape{deep: true, run: g.rightRun(), own: 2, steps: 2}
		s.slices = min(powerOfTwoAbove(arith.CeilDiv(g.K, s.run*s.steps)), 256)
		s.groups = max(128/s.slices, 1)
		return s
	}
	const lineBytes = 128
	s = gemvShape{run: 1, steps: 4}
	if g.Right.ColStride == 1 {
		s.run = runOf(g.Type, g.Right.Batches.StrideBits()|g.Right.RowStride|uint64(g.N))
	}
	s.own, s.groups = s.run, min(powerOfTwoAbove(arith.CeilDiv(g.N, s.run)), lineBytes/max(s.run*g.Type.BlockBytes(), 4))
	s.slices = max(min(powerOfTwoAbove(arith.CeilDiv(g.K, s.steps)), 512/s.groups), 32/s.groups)
	return s
}

// split cuts the depth if there are too few blocks to keep the memory busy, and enough depth to pay for a launch.
func (g gemmJob) split(s gemvShape, blocks uint64) split {
	const leastTurns = 4
	turn := s.slices * s.steps
	if s.deep {
		turn *= s.run
	}
	turns, count := arith.CeilDiv(g.K, turn), arith.CeilDiv(uint64(g.target.Cores)*7/4, blocks)
	if g.BatchInvariant || turns < leastTurns || count < 2 {
		return split{1, g.K}
	}
	depth := arith.CeilDiv(turns, uint32(min(count, 64))) * turn
	return split{arith.CeilDiv(g.K, depth), depth}
}

func (g gemmJob) gemv() routing.Schedule {
	s := g.gemvShape()
	blocks := uint64(g.Batches) * uint64(g.M) * uint64(arith.CeilDiv(g.N, s.groups*s.own))
	cut, sums, warpSlices := g.split(s, blocks), noSums, 32/s.groups
	if s.deep {
		warpSlices = min(s.slices, 32)
	}
	if cut.Count > 1 {
		sums = written(routing.Workspace)
	}
	size := geometry(blocks, s.groups*s.slices, s.slices/warpSlices*s.groups*s.own*4)
	size.Grid[1] = cut.Count
	schedule := routing.Schedule{BatchInvariant: g.BatchInvariant || g.Batches == 1 && !g.Swapped, Launches: []routing.Launch{
		g.launch("gemv", size, sums, cut, routing.Number("deep", arith.Flag(s.deep)), routing.Number("run", s.run), routing.Number("own", s.own),
			routing.Number("groups", s.groups), routing.Number("slices", s.slices), routing.Number("steps", s.steps),
			routing.Number("left_runs", arith.Flag(s.deep && s.run > 1 && g.leftRun() >= s.run))),
	}}
	if cut.Count > 1 {
		schedule.Launches = append(schedule.Launches, g.finish(read(routing.Workspace, true), cut.Count))
		schedule.WorkspaceBytes = 4 * g.outputs() * uint64(cut.Count)
	}
	return schedule
}
