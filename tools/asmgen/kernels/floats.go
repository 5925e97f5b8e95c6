package kernels

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
	"github.com/ggmlcap/ggmlcap/tools/asmgen/vector"
)

const (
	// Each run of 32 columns is summed on its own. That keeps the error of long rows down.
	floatRunBits = 5
	floatRun     = 1 << floatRunBits
	floatTokens  = 6
)

func floatStepBytes(weights ggml.Type) int { return floatRun * int(weights.BlockBytes()) }

// floatColumn returns one column of a run of F32, F16 or BF16 weights.
func floatColumn(b vector.Builder, weights ggml.Type, rows vector.Rows, column int) *value {
	offset := column * int(weights.BlockBytes())
	if offset%cacheLine == 0 && b.Traits().Registers > 16 {
		b.LoadColumns(rows, offset, cacheLine)
	}
	word := b.Columns(rows, offset&^15)[offset%16/4]
	switch {
	case weights == ggml.F32:
		return word
	case weights == ggml.F16:
		return b.Float16(word, 16*(column%2))
	case column%2 == 0:
		return b.Left(word, 16)
	default:
		return b.With(vector.And, word, 0xFFFF0000)
	}
}

func unpackFloats(b vector.Builder, weights ggml.Type) {
	columnBytes := tilePanels(b.Traits()) * vectorBytes(b)
	unpackSteps(b, floatStepBytes(weights), floatRun, columnBytes, func(rows vector.Rows, column int, to vector.Address) {
		b.Store(to, floatColumn(b, weights, rows, column))
	})
}

func floatMicrokernel(b vector.Builder, tokens int) {
	sums, tile, x, panels := b.Argument("sums"), b.Argument("tile"), activationRows(b, tokens), tilePanels(b.Traits())
	runs := make([]*value, tokens*panels)
	begin := func() {
		for i := range runs {
			runs[i] = b.Zero()
		}
	}
	add := func(columns int) {
		for column := range columns {
			weights := make([]*value, panels)
			for panel := range weights {
				weights[panel] = b.Load(tile.At((column*panels + panel) * vectorBytes(b)))
			}
			for i, run := range runs {
				b.MulAddAt(run, weights[i%panels], x[i/panels].At(4*column))
			}
		}
		b.Step(columns*panels*vectorBytes(b), tile)
		b.Step(4*columns, x...)
	}
	end := func() {
		for i, run := range runs {
			at := sums.At(i * vectorBytes(b))
			b.Store(at, b.Do(vector.AddFloats, b.Load(at), run))
		}
	}
	steps, ahead := b.Argument("steps"), b.Argument("ahead")
	b.Loop(b.Divide(steps, floatRunBits), func() {
		begin()
		for piece := range cpuplan.Streams {
			prefetchStreams(b, ahead, microkernelLines(b.Traits()), piece, cpuplan.Streams)
			add(floatRun / cpuplan.Streams)
		}
		end()
	})
	begin()
	b.Loop(steps, func() { add(1) })
	end()
}

func dotTokens(traits vector.Traits) int { return (traits.Registers - 1) / (cpuplan.DotRows + 1) }

// dots is the one kernel whose lanes are columns: with few tokens, float weights are not worth transposing.
func (e element) dots(b vector.Builder, tokens int) {
	rows, pointers := b.Rows(b.Argument("rows"), b.Argument("stride"), cpuplan.DotRows)
	x, vectors := activationRows(b, tokens), cpuplan.DotValues/b.Traits().Lanes
	sums := make([]*value, tokens*cpuplan.DotRows)
	for i := range sums {
		sums[i] = b.Zero()
	}
	b.Loop(b.Argument("steps"), func() {
		for i := range vectors {
			activations := make([]*value, tokens)
			for token := range activations {
				activations[token] = b.Load(x[token].At(i * vectorBytes(b)))
			}
			for row := range cpuplan.DotRows {
				if i == 0 {
					b.Prefetch(rows(row, prefetchDistance), true)
				}
				weights := e.load(b, rows(row, i*e.vectorBytes(b)))
				for token, activation := range activations {
					b.MulAdd(sums[token*cpuplan.DotRows+row], weights, activation)
				}
			}
		}
		b.Step(vectors*e.vectorBytes(b), pointers...)
		b.Step(vectors*vectorBytes(b), x...)
	})
	partial := b.Argument("sums")
	for token := range tokens {
		v := b.Transpose([4]*value(sums[token*cpuplan.DotRows:]))
		b.Store(partial.At(token*vectorBytes(b)), b.Do(vector.AddFloats, b.Do(vector.AddFloats, v[0], v[1]), b.Do(vector.AddFloats, v[2], v[3])))
	}
}

// untile writes the rows of a panel of F32 weights one after another.
func untile(b vector.Builder) {
	rows, pointers := b.Rows(b.Argument("rows"), b.Argument("stride"), b.Traits().Lanes)
	panel, columnBytes := b.Argument("panel"), tilePanels(b.Traits())*vectorBytes(b)
	b.Loop(b.Divide(b.Argument("columns"), 2), func() {
		var columns [4]*value
		for i := range columns {
			columns[i] = b.Load(panel.At(i * columnBytes))
		}
		b.StoreColumns(rows, 0, columns)
		b.Step(len(columns)*columnBytes, panel)
		b.Step(len(columns)*4, pointers...)
	})
}
