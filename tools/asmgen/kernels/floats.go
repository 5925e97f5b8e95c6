package kernels

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/tools/asmgen/vector"
)

const (
	floatStepBytes = 16
	floatTokens    = 6
)

func floatStepValues(weights ggml.Type) int { return floatStepBytes / int(weights.BlockBytes()) }

// floatColumn returns one column of a step of F32, F16 or BF16 weights.
func floatColumn(b vector.Builder, weights ggml.Type, rows vector.Rows, column int) *value {
	words := b.Columns(rows, 0)
	switch {
	case weights == ggml.F32:
		return words[column]
	case weights == ggml.F16:
		return b.Float16(words[column/2], 16*(column%2))
	case column%2 == 0:
		return b.Left(words[column/2], 16)
	default:
		return b.With(vector.And, words[column/2], 0xFFFF0000)
	}
}

func unpackFloats(b vector.Builder, weights ggml.Type) {
	panel, columnBytes := b.Argument("panel"), tilePanels(b.Traits())*vectorBytes(b)
	eachStep(b, floatStepBytes, floatStepValues(weights), func(rows vector.Rows, column int) {
		b.Store(panel.At(column*columnBytes), floatColumn(b, weights, rows, column))
	}, func() { b.Step(floatStepValues(weights)*columnBytes, panel) })
}

func directFloats(b vector.Builder, weights ggml.Type) {
	x, sum := b.Argument("x"), b.Zero()
	eachStep(b, floatStepBytes, floatStepValues(weights), func(rows vector.Rows, column int) {
		b.MulAddAt(sum, floatColumn(b, weights, rows, column), x.At(4*column))
	}, func() { b.Step(4*floatStepValues(weights), x) })
	addToSums(b, sum)
}

func addToSums(b vector.Builder, totals ...*value) {
	sums := b.Argument("sums")
	for i, total := range totals {
		at := sums.At(i * vectorBytes(b))
		b.Store(at, b.Do(vector.AddFloats, b.Load(at), total))
	}
}

func floatMicrokernel(b vector.Builder, tokens int) {
	tile, x, panels := b.Argument("tile"), activationRows(b, tokens), tilePanels(b.Traits())
	totals := make([]*value, tokens*panels)
	for i := range totals {
		totals[i] = b.Zero()
	}
	columns := func(count int) {
		for column := range count {
			weights := make([]*value, panels)
			for panel := range weights {
				weights[panel] = b.Load(tile.At((column*panels + panel) * vectorBytes(b)))
			}
			for i, total := range totals {
				b.MulAddAt(total, weights[i%panels], x[i/panels].At(4*column))
			}
		}
		b.Step(count*panels*vectorBytes(b), tile)
		b.Step(4*count, x...)
	}
	const unrollBits = 2
	steps := b.Argument("steps")
	b.Loop(b.Divide(steps, unrollBits), func() { columns(1 << unrollBits) })
	b.Loop(steps, func() { columns(1) })
	addToSums(b, totals...)
}
