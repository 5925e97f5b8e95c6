package cpu

import (
	"unsafe"

	"github.com/ggmlcap/ggmlcap/cpu/internal/kernel"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
)

// fewTokens is the largest batch that is multiplied one tile at a time, out of the first-level cache.
const fewTokens = 16

// engine multiplies blocks of rows of matrices of one type and shape.
type engine struct {
	set                     *kernel.Set
	format                  *kernel.Format
	exact                   bool
	rows, columns, rowBytes int
	// spacing is the distance in rows between the lanes of a direct kernel, or 0 if none can be used.
	spacing int
}

func newEngine(set *kernel.Set, weights ggml.Stack, exact bool) engine {
	format := set.Formats[weights.Type]
	e := engine{set, format, exact, int(weights.Rows), int(weights.Cols), int(weights.RowBytes()), 0}
	if format.Direct != nil && exact == (format.Class == nil) && e.columns%format.StepValues == 0 {
		const sameCacheSets = 1024
		e.spacing = e.rows / set.Lanes
		if e.spacing*e.rowBytes%sameCacheSets == 0 && e.rowBytes%sameCacheSets != 0 {
			e.spacing = max(e.spacing-1, 0)
		}
	}
	return e
}

// block is a share of the rows of a matrix, the activation rows to multiply them by, and a worker's scratch.
type block struct {
	weights        []byte // the whole matrix
	firstRow, rows int    // the first is a multiple of cpuplan.TileRows
	x              []byte
	inputs         []uint64 // where each activation row starts in x

	edge, unpacked, floats []byte
}

func (e *engine) runsOf(b *block) runs {
	width, spacing := e.set.TileRows, 0
	if len(b.inputs) == 1 && e.spacing > 0 {
		width, spacing = e.set.Lanes, e.spacing
	}
	return runs{b.firstRow / width, ceilDiv(b.firstRow+b.rows, width), width, spacing, e.rows}
}

// sum returns the block's products at the start of sums, laid out as runsOf says.
func (e *engine) sum(b *block, sums []float32) []float32 {
	tokens, runs := len(b.inputs), e.runsOf(b)
	sums = sums[:(runs.end-runs.first)*runs.width*tokens]
	if runs.spacing > 0 {
		e.sumDirect(b, &runs, sums)
		return sums
	}
	clear(sums)
	span := b.rows
	if tokens <= fewTokens {
		span = runs.width
	}
	for row := 0; row < b.rows; row += span {
		rest := b.weights[(b.firstRow+row)*e.rowBytes:] // the last of some strided rows ends early
		e.sumTiles(b, rest[:min(min(span, b.rows-row)*e.rowBytes, len(rest))], sums[row*tokens:])
	}
	return sums
}

func (e *engine) sumDirect(b *block, runs *runs, sums []float32) {
	steps, lanes := e.columns/e.format.StepValues, runs.width
	for run := runs.first; run < runs.end; run, sums = run+1, sums[lanes:] {
		row, step, count := runs.at(run)
		overlap := lanes - count // a short last panel starts early, and drops the sums that it repeats
		panel := b.weights[(row-overlap)*e.rowBytes:][:(lanes-1)*step*e.rowBytes+steps*e.format.StepBytes]
		e.format.Direct(&sums[0], &panel[0], &b.x[b.inputs[0]], step*e.rowBytes, steps)
		if overlap > 0 {
			copy(sums, sums[overlap:lanes])
		}
	}
}

// sumTiles unpacks a run of columns of some rows, multiplies every token by it, and goes on to the next run.
func (e *engine) sumTiles(b *block, weights []byte, sums []float32) {
	tokens, tileRows := len(b.inputs), e.set.TileRows
	microkernels, tiles, depth := e.set.Floats, b.floats, cpuplan.FloatDepth
	stepValues, stepBytes, tileBytes := 1, 4, tileRows*depth*4
	if !e.exact {
		microkernels, tiles, depth = e.format.Class.Bytes, b.unpacked, cpuplan.ByteDepth
		stepValues, stepBytes = cpuplan.GroupValues, cpuplan.GroupBytes
		if tokens <= fewTokens {
			depth = cpuplan.FloatDepth
		}
		tileBytes = depth / stepValues * tileRows / e.set.Lanes * e.format.Class.PanelBytes
	}
	tileCount, passes := ceilDiv(len(weights), tileRows*e.rowBytes), ceilDiv(tokens, len(microkernels))
	ahead := e.newLookahead(weights, tileCount, tokens, passes)
	for column := 0; column < e.columns; column += depth {
		columns := min(depth, e.columns-column)
		for tile := range tileCount {
			e.unpack(b, tiles[tile*tileBytes:][:tileBytes], weights[tile*tileRows*e.rowBytes:], column, columns, &ahead)
		}
		x, steps := &b.x[column/stepValues*stepBytes], columns/stepValues
		for token, left := 0, passes; left > 0; left-- {
			count := ceilDiv(tokens-token, left)
			for tile := range tileCount {
				at, stride, back := ahead.take(columns/cpuplan.GroupValues, ahead.multiplyStep)
				microkernels[count-1](&sums[(tile*tokens+token)*tileRows], &tiles[tile*tileBytes], x, &b.inputs[token], steps, at, stride, back)
			}
			token += count
		}
	}
}

// unpack fills a tile from a run of columns of the first rows of weights. Rows that it lacks become zeros.
func (e *engine) unpack(b *block, tile, weights []byte, column, columns int, ahead *lookahead) {
	format, lanes := e.format, e.set.Lanes
	steps := ceilDiv(columns, format.StepValues)
	offset, width := column/format.StepValues*format.StepBytes, steps*format.StepBytes
	for panel := range e.set.TileRows / lanes {
		rows, stride := weights[min(panel*lanes*e.rowBytes+offset, len(weights)):], e.rowBytes
		if offset+width > stride || len(rows) < (lanes-1)*stride+width {
			rows, stride = pad(b.edge[:lanes*width], width, rows, stride, min(width, stride-offset)), width
		}
		at, aheadStride, back := ahead.take(steps, ahead.unpackStep)
		switch floats := panel * e.set.FloatPanelBytes; {
		case format.Class == nil:
			format.Unpack(&tile[floats], &rows[0], stride, steps, at, aheadStride, back)
		case e.exact:
			format.Unpack(&b.unpacked[0], &rows[0], stride, steps, at, aheadStride, back)
			format.Class.Expand(&tile[floats], &b.unpacked[0], columns/cpuplan.GroupValues, format.Zero)
		default:
			format.Unpack(&tile[panel*format.Class.PanelBytes], &rows[0], stride, steps, at, aheadStride, back)
		}
	}
}

// pad fills edge, whose rows are width bytes long, with the first bytes of each of the rows, and zeros.
func pad(edge []byte, width int, rows []byte, stride, bytes int) []byte {
	clear(edge)
	for to, from := 0, 0; to < len(edge) && from < len(rows); to, from = to+width, from+stride {
		copy(edge[to:], rows[from:min(from+bytes, len(rows))])
	}
	return edge
}

// lookahead paces the prefetching of the next rows, so that it is spread over all the work on these.
type lookahead struct {
	at                       uintptr // never read, so it may lie outside any mapping
	stride                   int
	unpackStep, multiplyStep int
}

func (e *engine) newLookahead(weights []byte, tiles, tokens, passes int) lookahead {
	const unpackingInTokens = 3
	stride := len(weights) / cpuplan.Streams
	multiplySteps := tiles * passes * ceilDiv(e.columns, cpuplan.GroupValues)
	unpackSteps := tiles * e.set.TileRows / e.set.Lanes * ceilDiv(e.columns, e.format.StepValues)
	multiplyStep := min(e.set.AheadBytes, ceilDiv(stride*tokens/(tokens+unpackingInTokens), multiplySteps))
	unpackStep := ceilDiv(max(0, stride-multiplyStep*multiplySteps), unpackSteps)
	return lookahead{uintptr(unsafe.Pointer(&weights[0])) + uintptr(len(weights)), stride, unpackStep, multiplyStep}
}

// take returns the prefetch arguments of a kernel that takes so many steps.
func (l *lookahead) take(steps, step int) (ahead uintptr, aheadStride, aheadReturn int) {
	ahead = l.at
	l.at += uintptr(steps * step)
	return ahead, l.stride, step - (cpuplan.Streams-1)*l.stride
}
