package cudaplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

func (j job) gather() routing.Schedule {
	const threads, blockSteps = 256, 32
	blocksPerToken := arith.CeilDiv(j.layout.Steps, blockSteps)
	launch := routing.Launch{
		Kernel:   typedKernel("gather", j.Weights.Type),
		Geometry: geometry(uint64(j.Tokens)*uint64(blocksPerToken), threads, 0),
		Bindings: []routing.Binding{read(routing.W, true), read(routing.IDs, true), written(routing.Y), written(routing.Faults)},
		Arguments: struct {
			Layout
			Columns, Vocabulary, BlocksPerToken, _ uint32
		}{Layout: j.layout, Columns: j.Weights.Cols, Vocabulary: j.Weights.Rows, BlocksPerToken: blocksPerToken},
	}
	return routing.Schedule{Launches: []routing.Launch{launch}, BatchInvariant: true}
}
