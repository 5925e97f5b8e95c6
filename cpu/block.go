package cpu

import (
	"unsafe"

	"github.com/ggmlcap/ggmlcap/cpu/internal/kernel"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
)

// fewTokens is the largest batch that is multiplied one tile at a time, out of the first-level cache.
const fewTokens = 16

// engine multiplies blocks of rows of one type and length.
type engine struct {
	set               *kernel.Set
	format            *kernel.Format
	exact             bool
	columns, rowBytes int
}

func newEngine(set *kernel.Set, weights ggml.Stack, exact bool) engine {
	return engine{set, set.Formats[weights.Type], exact, int(weights.Cols), int(weights.RowBytes())}
}

// block is some rows of weights, the activation rows to multiply them by, and a worker's scratch.
type block struct {
	weights []byte
	rows    int
	x       []byte
	inputs  []uint64 // where each activation row starts in x

	edge, unpacked, floats []byte
}

// sum returns the block's products, laid out [tile][token][row], at the start of sums.
func (e *engine) sum(b *block, sums []float32) []float32 {
	tokens, tileRows := len(b.inputs), e.set.TileRows
	sums = sums[:ceilDiv(b.rows, tileRows)*tileRows*tokens]
	clear(sums)
	row := 0
	if tokens == 1 && e.hasDirect() {
		for ; row+tileRows <= b.rows; row += tileRows {
			for panel := row; panel < row+tileRows; panel += e.set.Lanes {
				e.sumDirect(b, panel, &sums[panel])
			}
		}
	}
	span := b.rows
	if tokens <= fewTokens {
		span = tileRows
	}
	for ; row < b.rows; row += span {
		e.sumTiles(b, row, min(span, b.rows-row), sums[row*tokens:])
	}
	return sums
}

func (e *engine) hasDirect() bool {
	return e.format.Direct != nil && e.exact == (e.format.Class == nil) && e.columns%e.format.StepValues == 0
}

// sumDirect multiplies one panel by one token, and meanwhile prefetches the next panel from first byte to last.
func (e *engine) sumDirect(b *block, row int, sums *float32) {
	depth := e.columns
	if e.exact {
		depth = cpuplan.FloatDepth
	}
	lanes := e.set.Lanes
	panel := b.weights[row*e.rowBytes:][:lanes*e.rowBytes]
	ahead := end(panel)
	for column, offset := 0, 0; column < e.columns; column += depth {
		steps := min(depth, e.columns-column) / e.format.StepValues
		x := &b.x[int(b.inputs[0])+4*column]
		e.format.Direct(sums, &panel[offset], x, e.rowBytes, steps, ahead+uintptr(lanes*offset), lanes*e.format.StepBytes)
		offset += steps * e.format.StepBytes
	}
}

// sumTiles unpacks a run of columns of some rows, multiplies every token by it, and goes on to the next run.
func (e *engine) sumTiles(b *block, firstRow, rows int, sums []float32) {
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
	weights := b.weights[firstRow*e.rowBytes:][:rows*e.rowBytes]
	ahead := end(weights)
	for column := 0; column < e.columns; column += depth {
		columns := min(depth, e.columns-column)
		for tile, row := 0, 0; row < rows; tile, row = tile+1, row+tileRows {
			ahead = e.unpack(b, tiles[tile*tileBytes:][:tileBytes], weights[row*e.rowBytes:], column, columns, ahead)
		}
		x := &b.x[column/stepValues*stepBytes]
		for token, passes := 0, ceilDiv(tokens, len(microkernels)); passes > 0; passes-- {
			count := ceilDiv(tokens-token, passes)
			for tile, row := 0, 0; row < rows; tile, row = tile+1, row+tileRows {
				microkernels[count-1](&sums[row*tokens+token*tileRows], &tiles[tile*tileBytes], x,
					&b.inputs[token], columns/stepValues, ahead, 0)
			}
			token += count
		}
	}
}

// unpack fills a tile from a run of columns of the first rows of weights. Rows that it lacks become zeros.
func (e *engine) unpack(b *block, tile, weights []byte, column, columns int, ahead uintptr) uintptr {
	format, lanes := e.format, e.set.Lanes
	steps := ceilDiv(columns, format.StepValues)
	offset, width := column/format.StepValues*format.StepBytes, steps*format.StepBytes
	for panel := range e.set.TileRows / lanes {
		rows, stride := weights[min(panel*lanes*e.rowBytes+offset, len(weights)):], e.rowBytes
		if offset+width > stride || len(rows) < (lanes-1)*stride+width {
			rows, stride = pad(b.edge[:lanes*width], width, rows, stride, min(width, stride-offset)), width
		}
		aheadStep := lanes * format.StepBytes
		switch floats := panel * e.set.FloatPanelBytes; {
		case format.Class == nil:
			format.Unpack(&tile[floats], &rows[0], stride, steps, ahead, aheadStep)
		case e.exact:
			format.Unpack(&b.unpacked[0], &rows[0], stride, steps, ahead, aheadStep)
			format.Class.Expand(&tile[floats], &b.unpacked[0], columns/cpuplan.GroupValues, format.Zero)
		default:
			format.Unpack(&tile[panel*format.Class.PanelBytes], &rows[0], stride, steps, ahead, aheadStep)
		}
		ahead += uintptr(steps * aheadStep)
	}
	return ahead
}

// pad fills edge, whose rows are width bytes long, with the first bytes of each of the rows, and zeros.
func pad(edge []byte, width int, rows []byte, stride, bytes int) []byte {
	clear(edge)
	for to, from := 0, 0; to < len(edge) && from < len(rows); to, from = to+width, from+stride {
		copy(edge[to:], rows[from:from+bytes])
	}
	return edge
}

// end returns the address after data, for prefetches only: it may lie outside any mapping.
func end(data []byte) uintptr { return uintptr(unsafe.Pointer(&data[0])) + uintptr(len(data)) }
