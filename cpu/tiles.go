package cpu

import (
	"unsafe"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
)

// sumTiles unpacks a run of columns of some rows, multiplies every token by it, and goes on to the next run.
func (e *engine) sumTiles(b *block, weights []byte, sums []float32) {
	tokens, tileRows, panels := len(b.inputs), e.set.TileRows, e.set.TileRows/e.set.Lanes
	microkernels, tiles, depth := e.set.Floats, b.floats, cpuplan.FloatDepth
	stepValues, stepBytes, tileBytes := 1, 4, tileRows*depth*4
	if e.method == cpuplan.Bytes {
		microkernels, tiles, depth = e.format.Class.Bytes, b.unpacked, cpuplan.ByteDepth
		stepValues, stepBytes = cpuplan.GroupValues, cpuplan.GroupBytes
		if tokens <= fewTokens {
			depth = min(depth, firstLevelWeights/tileRows)
		}
		tileBytes = depth / stepValues * panels * e.format.Class.PanelBytes
	}
	tileCount, passes := arith.CeilDiv(len(weights), tileRows*e.rowBytes), arith.CeilDiv(tokens, len(microkernels))
	ahead := e.newLookahead(weights, tileCount, tokens, passes)
	for column := 0; column < e.columns; column += depth {
		columns := min(depth, e.columns-column)
		for tile := range tileCount {
			for panel := range panels {
				e.unpack(b, tiles[tile*tileBytes:][:tileBytes], panel, weights[tile*tileRows*e.rowBytes:], column, columns, &ahead)
			}
		}
		x, steps := &b.x[column/stepValues*stepBytes], columns/stepValues
		for token, count := range evenly(tokens, len(microkernels)) {
			for tile := range tileCount {
				at, stride, back := ahead.take(columns/cpuplan.GroupValues, ahead.multiplyStep)
				microkernels[count-1](&sums[(tile*tokens+token)*tileRows], &tiles[tile*tileBytes], x, &b.inputs[token], steps, at, stride, back)
			}
		}
	}
}

// unpack fills one panel of a tile from a run of columns of the tile's rows. Rows that it lacks become zeros.
func (e *engine) unpack(b *block, tile []byte, panel int, weights []byte, column, columns int, ahead *lookahead) {
	format, lanes := e.format, e.set.Lanes
	steps := arith.CeilDiv(columns, format.StepValues)
	offset, width := column/format.StepValues*format.StepBytes, steps*format.StepBytes
	rows, stride := weights[min(panel*lanes*e.rowBytes+offset, len(weights)):], e.rowBytes
	if offset+width > stride || len(rows) < (lanes-1)*stride+width {
		rows, stride = pad(b.edge[:lanes*width], width, rows, stride, min(width, stride-offset)), width
	}
	at, aheadStride, back := ahead.take(steps, ahead.unpackStep)
	switch floats := panel * e.set.FloatPanelBytes; {
	case format.Class == nil:
		format.Unpack(&tile[floats], &rows[0], stride, steps, at, aheadStride, back)
	case e.method == cpuplan.Floats:
		format.Unpack(&b.unpacked[0], &rows[0], stride, steps, at, aheadStride, back)
		format.Class.Expand(&tile[floats], &b.unpacked[0], columns/cpuplan.GroupValues, format.Zero)
	default:
		format.Unpack(&tile[panel*format.Class.PanelBytes], &rows[0], stride, steps, at, aheadStride, back)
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
	multiplySteps := tiles * passes * arith.CeilDiv(e.columns, cpuplan.GroupValues)
	unpackSteps := tiles * e.set.TileRows / e.set.Lanes * arith.CeilDiv(e.columns, e.format.StepValues)
	multiplyStep := min(e.set.AheadBytes, arith.CeilDiv(stride*tokens/(tokens+unpackingInTokens), multiplySteps))
	unpackStep := arith.CeilDiv(max(0, stride-multiplyStep*multiplySteps), unpackSteps)
	return lookahead{uintptr(unsafe.Pointer(&weights[0])) + uintptr(len(weights)), stride, unpackStep, multiplyStep}
}

// take returns the prefetch arguments of a kernel that takes so many steps.
func (l *lookahead) take(steps, step int) (ahead uintptr, aheadStride, aheadReturn int) {
	ahead = l.at
	l.at += uintptr(steps * step)
	return ahead, l.stride, step - (cpuplan.Streams-1)*l.stride
}
