package kernels

import (
	"math/bits"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
	"github.com/ggmlcap/ggmlcap/tools/asmgen/vector"
)

const cacheLine = 64

func vectorBytes(b vector.Builder) int { return 4 * b.Traits().Lanes }

// tilePanels is how many panels share each load of activations.
func tilePanels(traits vector.Traits) int { return max(2, 16/traits.Lanes) }

// microkernelLines is how many lines a microkernel prefetches for each group: as many as a tile of 4-bit weights has.
func microkernelLines(traits vector.Traits) int {
	return tilePanels(traits) * traits.Lanes * cpuplan.GroupValues / 2 / cacheLine
}

func activationRows(b vector.Builder, tokens int) []vector.Register {
	rows := make([]vector.Register, tokens)
	for token := range rows {
		rows[token] = b.Pointer("x", "inputs", token)
	}
	return rows
}

// prefetchStreams asks for some lines of the weights that come next. They are read as several streams, which the
// memory system serves much faster than one. A step of a kernel does so in several pieces.
func prefetchStreams(b vector.Builder, ahead vector.Register, lines, piece, pieces int) {
	for stream := range cpuplan.Streams {
		if stream*pieces/cpuplan.Streams != piece {
			continue
		}
		for line := range ceilDiv(lines, cpuplan.Streams) {
			b.Prefetch(ahead.At(line*cacheLine), false)
		}
		if stream < cpuplan.Streams-1 {
			b.AdvanceBy(ahead, "aheadStride")
		} else {
			b.AdvanceBy(ahead, "aheadReturn")
		}
	}
}

// prefetchLanes asks for the next lines of each lane's own row, in several pieces.
func prefetchLanes(b vector.Builder, rows vector.Rows, stepBytes, piece, pieces int) {
	const distance = 10 * cacheLine
	lanes, perLane := b.Traits().Lanes, ceilDiv(stepBytes, cacheLine)
	for i := lanes * perLane * piece / pieces; i < lanes*perLane*(piece+1)/pieces; i++ {
		b.Prefetch(rows(i%lanes, distance+i/lanes*stepBytes/perLane), true)
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// unpackSteps loops over the rows of a panel, stepBytes at a time, and writes pieces × pieceBytes for each step.
func unpackSteps(b vector.Builder, stepBytes, pieces, pieceBytes int, write func(rows vector.Rows, piece int, to vector.Address)) {
	rows, pointers := b.Rows(b.Argument("rows"), b.Argument("stride"))
	panel, ahead := b.Argument("panel"), b.Argument("ahead")
	b.Loop(b.Argument("steps"), func() {
		for piece := range pieces {
			prefetchStreams(b, ahead, ceilDiv(b.Traits().Lanes*stepBytes, cacheLine), piece, pieces)
			write(rows, piece, panel.At(piece*pieceBytes))
		}
		b.Step(stepBytes, pointers...)
		b.Step(pieces*pieceBytes, panel)
	})
}

// directSteps is the like loop for one token, whose activations take pieceBytes for each piece. Short steps are
// taken several at a time, so that each lane prefetches about once for each line.
func directSteps(b vector.Builder, stepBytes, pieces, pieceBytes int, add func(sum *value, rows vector.Rows, piece int, x vector.Address)) {
	rows, pointers := b.Rows(b.Argument("rows"), b.Argument("stride"))
	sums, x, steps := b.Argument("sums"), b.Argument("x"), b.Argument("steps")
	sum := b.Zero()
	take := func(count int, prefetch bool) {
		for i := range count * pieces {
			if prefetch {
				prefetchLanes(b, rows, count*stepBytes, i, count*pieces)
			}
			moved := func(lane, offset int) vector.Address { return rows(lane, i/pieces*stepBytes+offset) }
			add(sum, moved, i%pieces, x.At(i*pieceBytes))
		}
		b.Step(count*stepBytes, pointers...)
		b.Step(count*pieces*pieceBytes, x)
	}
	unrollBits := bits.Len(uint((cacheLine*3/4 - 1) / stepBytes))
	if unrollBits > 0 {
		b.Loop(b.Divide(steps, unrollBits), func() { take(1<<unrollBits, true) })
	}
	b.Loop(steps, func() { take(1, true) })
	b.Store(sums.At(0), sum)
}

func groupsOf(weights ggml.Type) int { return int(weights.BlockValues()) / cpuplan.GroupValues }

func unpackBlocks(b vector.Builder, weights ggml.Type) {
	f := formats[weights]
	c := f.class(b.Traits())
	groupBytes := tilePanels(b.Traits()) * c.vectors() * vectorBytes(b)
	unpackSteps(b, int(weights.BlockBytes()), groupsOf(weights), groupBytes, func(rows vector.Rows, group int, to vector.Address) {
		vectors := c.groupOf(newBlock(b, rows, weights, f), f, group)
		for index := range c.vectors() {
			b.Store(to.Plus(index*vectorBytes(b)), vectors(0, index))
		}
	})
}

func directBlocks(b vector.Builder, weights ggml.Type) {
	f := formats[weights]
	c := f.class(b.Traits())
	c.skipsStarts = f.zeroOn(b.Traits()) == 0
	directSteps(b, int(weights.BlockBytes()), groupsOf(weights), cpuplan.GroupBytes, func(sum *value, rows vector.Rows, group int, x vector.Address) {
		c.multiply(b, c.groupOf(newBlock(b, rows, weights, f), f, group), 1, []vector.Address{x},
			func(_, _ int, product *value) { b.MulAddAt(sum, product, x.Plus(cpuplan.GroupScaleOffset)) })
	})
}
