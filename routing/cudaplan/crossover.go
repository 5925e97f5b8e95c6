package cudaplan

import (
	"cmp"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// SmallProductKnob is how many multiplications a product without experts may have, past 8 tokens, and run on matvec.
var SmallProductKnob = routing.Knob{Name: "most_matvec_products", Candidates: []uint32{1, 16 << 20, 64 << 20, 256 << 20}, Tokens: 16}

// usesTiles says whether the tile kernel runs. It sums in another order than matvec.
func (j job) usesTiles() bool {
	if j.Options.BatchInvariant || j.Tokens <= routing.MaxWidth {
		return false
	}
	switch {
	case j.Form != routing.Experts:
		return (j.Route.IsMatrix() || j.Pair == routing.GateUp) && !j.isSmall()
	case j.Route.IsMatrix():
		return !j.hasSparseExperts() || j.rereadsExperts()
	default:
		return !j.ForcesMatvec && j.layout.Matrices <= maxGroupedExperts && j.rereadsExperts()
	}
}

// isSmall says that matvec, though it reads the weights for every 8 tokens, ends before tiles would be set up.
func (j job) isSmall() bool {
	const productsPerCore, floatPercent, shortCodePercent = 900_000, 20, 60
	whole := LayoutOf(routing.Part{Stack: j.Weights})
	steps := uint64(whole.Steps) + 1 // adding up a strip's sums costs about as much as a step
	perToken := boundedProduct(uint64(whole.Strips)*stripRows*uint64(j.projections()), steps*stepValues)
	most := cmp.Or(uint64(j.target.Choice(SmallProductKnob)), productsPerCore*uint64(j.target.Cores))
	switch {
	case !j.Weights.Type.IsQuantized():
		most = most * floatPercent / 100
	case j.hasShortCodes():
		most = most * shortCodePercent / 100
	}
	// A single strip reads the activations once, which takes less time than staging two terms of them.
	return boundedProduct(arith.RoundUp(j.OutputRows(), routing.MaxWidth), perToken) <= most || whole.Strips == 1 && j.terms() > 1
}

// hasSparseExperts says that an expert gets about two tokens at most, which would leave its tile nearly empty.
func (j job) hasSparseExperts() bool {
	return j.Form == routing.Experts && j.OutputRows() <= 5*uint64(j.Weights.Matrices)/2
}

// rereadsExperts says that matvec would read experts again, for longer than it takes to set up tiles.
// It does so for a busy expert, and for one that comes up in two windows.
func (j job) rereadsExperts() bool {
	const setUpBytes = 24 << 20
	readings, matrices := j.likelyPanels(routing.MaxWidth), uint64(j.layout.Matrices)
	slots, window := j.OutputRows(), uint64(j.matvecOrder().windowSlots())
	busy, recurring := readings-min(readings, matrices), (slots-min(slots, window))*window/(window+uint64(j.Weights.Matrices))
	return boundedProduct(busy+recurring, j.layout.MatrixBytes) > setUpBytes
}
