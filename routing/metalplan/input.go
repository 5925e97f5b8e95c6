package metalplan

import (
	"cmp"

	"github.com/ggmlcap/ggmlcap/msl"
	"github.com/ggmlcap/ggmlcap/routing"
)

// activations says where a product kernel finds its rows of x.
type activations struct {
	values, factors      routing.Binding
	rowBytes, batchBytes uint64
}

var inputNames = map[routing.Input]string{
	routing.Rows: "rows", routing.Slotted: "rows", routing.SwiGLU: "swiglu", routing.Permuted: "permuted",
}

// addInput stages the activations, unless the kernel can read them as they are. Staging converts, scales or gates
// each value once, where a product kernel would do so again for every few rows of weights.
func (p *productPlan) addInput(consumer *multiplier) activations {
	const f32, bf16 = 4, 2
	cols := uint64(p.Weights.Cols)
	stored := activations{values: reads(routing.X), factors: unused, rowBytes: cols * f32}
	switch p.Input {
	case routing.Rows:
		stored.rowBytes = p.RowBytes
	case routing.Permuted:
		stored.rowBytes = uint64(p.HeadDim) * bf16
	}
	if p.Form == routing.Batched {
		stored.batchBytes, stored.values.Offset = p.BatchBytes, uint64(p.part.FirstMatrix)*p.BatchBytes
	}
	if !consumer.isTiled() && (p.Input == routing.Rows || p.Input == routing.Slotted) {
		return stored
	}

	run := uint32(msl.PieceValues)
	if consumer.isTiled() {
		run = msl.Run(p.Weights.Type)
	}
	element := cmp.Or(consumer.element, elementF32)
	batchRows := p.Tokens * (p.TopK / p.outputsPerInput())
	rows := uint64(batchRows) * uint64(p.batches())
	staged := activations{rowBytes: uint64(p.pieces()) * msl.PieceValues * uint64(element.bytes())}
	staged.batchBytes = staged.rowBytes * uint64(batchRows)
	staged.values, staged.factors = p.reserve((rows+uint64(consumer.spareRows))*staged.rowBytes), p.reserve(rows*f32)

	p.add(routing.Launch{
		Kernel: routing.Kernel{Name: "stage_rows", Parameters: []routing.Parameter{
			{Name: "input", Value: inputNames[p.Input]}, element.parameter(),
		}},
		Geometry: geometry([3]uint32{batchRows, p.batches(), 1}, p.helperThreads(), 4*f32),
		Bindings: []routing.Binding{
			stored.values, optional(p.Input == routing.SwiGLU, routing.X2), writes(staged.values), writes(staged.factors),
		},
		Work: max(cols, minWorkCols) * 2 * memoryWork,
	}, func(start origin) any {
		return stageArguments{
			RowBytes: stored.rowBytes, BatchBytes: stored.batchBytes, HeadBytes: uint64(p.Tokens) * uint64(p.HeadDim) * bf16,
			Origin: start, Cols: p.Weights.Cols, HeadDim: p.HeadDim, BatchRows: batchRows, Run: run,
		}
	})
	return staged
}
