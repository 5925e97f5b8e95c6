package cudaplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// usualWarps multiply in a block: two for each scheduler of a multiprocessor.
const usualWarps = 8

// matvecOrder takes the longest turn that K fills, and that leaves room for the widest product.
func (j job) matvecOrder() matvecShape {
	turns := []matvecShape{j.stretchedTurn(), {warps: 8, span: 2}, {warps: 8, span: 1}, {warps: 4, span: 1}, {warps: 2, span: 1}}
	if !j.Weights.Type.IsQuantized() || j.layout.Steps <= usualWarps {
		turns = turns[2:]
	}
	// Experts keep their warps, whose threads each look at one slot.
	for len(turns) > 1 && j.layout.Steps <= turns[1].turnSteps() && j.Form != routing.Experts {
		turns = turns[1:]
	}
	var shape matvecShape
	for _, shape = range turns {
		shape.segments = 1 + arith.Flag(j.layout.Steps > shape.turnSteps() && j.Form != routing.Experts)
		if shape.warps >= usualWarps && j.Form != routing.Experts {
			shape.warps = min(shape.warps, arith.CeilDiv(j.layout.Steps, shape.segments*shape.span)) // none stays idle
		}
		widest := shape
		widest.tokens, widest.split, widest.strips, widest.stages = routing.MaxWidth, 1, 2/j.projections(), 2
		if j.matvecSharedBytes(widest) <= j.target.Limits.SharedBytes {
			break
		}
	}
	return shape
}

// stretchedTurn adds two warps if that saves a turn which would be at most half full. Experts have no registers to spare.
func (j job) stretchedTurn() matvecShape {
	const span = 2
	usual, stretched := matvecShape{warps: usualWarps, span: span}, matvecShape{warps: usualWarps + 2, span: span}
	steps := j.layout.Steps
	if steps > stretched.turnSteps() {
		steps = arith.CeilDiv(steps, 2) // of a segment
	}
	fullTurns, rest := steps/usual.turnSteps(), steps%usual.turnSteps()
	savesTurn := rest > 0 && 2*rest <= usual.turnSteps() && steps <= fullTurns*stretched.turnSteps()
	// Long codes would leave the ring few slots, which costs more than one turn in four.
	if savesTurn && j.Form != routing.Experts && (fullTurns < 3 || formats[j.Weights.Type].codeBits <= 5) {
		return stretched
	}
	return usual
}

// hasOneTurn says that one turn covers a segment.
func (j job) hasOneTurn(shape matvecShape) bool {
	return j.layout.Steps <= shape.segments*shape.turnSteps()
}
