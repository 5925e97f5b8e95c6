package kernels

import (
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

// prefetcher walks through the weights that come next in address order, which the lanes do not.
type prefetcher struct {
	vector.Builder
	ahead, stride vector.Register
}

func newPrefetcher(b vector.Builder) prefetcher {
	return prefetcher{b, b.Argument("ahead"), b.Argument("aheadStep")}
}

// lines prefetches one of several equal shares of count lines.
func (p prefetcher) lines(count, share, shares int) {
	for line := count * share / shares; line < count*(share+1)/shares; line++ {
		p.Prefetch(p.ahead.At(line * cacheLine))
	}
}

func (p prefetcher) step(count int) {
	p.lines(count, 0, 1)
	p.AdvanceBy(p.ahead, p.stride)
}

// eachStep loops over the rows of a panel, stepBytes at a time. Each step is several pieces, among which the
// prefetches are spread.
func eachStep(b vector.Builder, stepBytes, pieces int, piece func(vector.Rows, int), finish func()) {
	rows, pointers := b.Rows(b.Argument("rows"), b.Argument("stride"))
	ahead := newPrefetcher(b)
	b.Loop(b.Argument("steps"), func() {
		for i := range pieces {
			ahead.lines((b.Traits().Lanes*stepBytes+cacheLine-1)/cacheLine, i, pieces)
			piece(rows, i)
		}
		ahead.step(0)
		b.Step(stepBytes, pointers...)
		finish()
	})
}

func groupsOf(weights ggml.Type) int { return int(weights.BlockValues()) / cpuplan.GroupValues }

func unpackBlocks(b vector.Builder, weights ggml.Type) {
	f, panel := formats[weights], b.Argument("panel")
	c := f.class(b.Traits())
	groupBytes := tilePanels(b.Traits()) * c.vectors() * vectorBytes(b)
	eachStep(b, int(weights.BlockBytes()), groupsOf(weights), func(rows vector.Rows, group int) {
		vectors := c.groupOf(newBlock(b, rows, weights, f), f, group)
		for index := range c.vectors() {
			b.Store(panel.At(group*groupBytes+index*vectorBytes(b)), vectors(0, index))
		}
	}, func() { b.Step(groupsOf(weights)*groupBytes, panel) })
}

func directBlocks(b vector.Builder, weights ggml.Type) {
	f, sums, x := formats[weights], b.Argument("sums"), b.Argument("x")
	c, sum := f.class(b.Traits()), b.Load(sums.At(0))
	eachStep(b, int(weights.BlockBytes()), groupsOf(weights), func(rows vector.Rows, group int) {
		offset := group * cpuplan.GroupBytes
		c.multiply(b, c.groupOf(newBlock(b, rows, weights, f), f, group), 1, []vector.Address{x.At(offset)},
			func(_, _ int, product *value) { b.MulAddAt(sum, product, x.At(offset+4*activationScaleIndex)) })
	}, func() { b.Step(groupsOf(weights)*cpuplan.GroupBytes, x) })
	b.Store(sums.At(0), sum)
}
