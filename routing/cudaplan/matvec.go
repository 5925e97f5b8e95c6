package cudaplan

import (
	"cmp"
	"slices"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// ringKnob is the shared memory of a matvec block, in KiB.
var ringKnob = routing.Knob{Name: "matvec_shared_kib", Candidates: []uint32{48, 72, 96}, Tokens: 1}

// matvecShape is one instantiation of the matvec kernel.
type matvecShape struct {
	tokens, strips, warps, depth uint32
	slices, early, wide, hopper  uint32
}

type selection struct {
	Tokens, Groups, TopK, Experts uint32
}

// columnGroups counts the blocks that work on the same strips.
func (j job) columnGroups(tokens uint32) uint32 {
	if j.Form == routing.Experts {
		return j.Tokens * j.TopK
	}
	return j.layout.Matrices * ceilDiv(j.Tokens, tokens)
}

func (j job) matvecShape() matvecShape {
	shape := matvecShape{tokens: routing.MaxWidth, warps: j.matvecWarps(), slices: 8, hopper: flag(j.target.Has(Wgmma)), wide: 1}
	switch {
	case j.Tokens == 1:
		shape.tokens = 1
	case j.Tokens <= 4:
		shape.tokens = 4
	}
	shape.strips = j.matvecStrips(shape.tokens)
	// Two blocks fit on a multiprocessor, so that the next kernel can load while this one works.
	budget := j.target.Limits.SharedBytes/2 - 1024
	shape.depth = j.ringDepth(shape, min(cmp.Or(j.target.Choice(ringKnob)<<10, budget), j.target.Limits.SharedBytes))
	return shape
}

// matvecWarps fixes the order of every sum, so it depends on nothing but the type, N and K.
func (j job) matvecWarps() uint32 {
	switch {
	case j.layout.Steps <= 4 || j.Weights.Type == ggml.F32:
		return 4
	default:
		return 8
	}
}

// matvecStrips evens out the work over the multiprocessors. More strips a block convert the activations less often.
func (j job) matvecStrips(tokens uint32) uint32 {
	most := 8 / j.projections()
	if j.Weights.Type == ggml.F32 {
		most = 1
	}
	best, bestCost := uint32(1), ^uint64(0)
	for strips := uint32(1); strips <= min(most, j.layout.Strips); strips++ {
		blocks := uint64(ceilDiv(j.layout.Strips, strips)) * uint64(j.columnGroups(tokens))
		if cost := ceilDiv(blocks, uint64(j.target.Cores)) * uint64(4*strips*j.projections()+1); cost <= bestCost {
			best, bestCost = strips, cost
		}
	}
	return best
}

// besideRing is a warp's other shared memory: activations and row factors.
func (j job) besideRing(shape matvecShape) uint32 {
	sliceBytes := uint32(320)
	if j.Weights.Type == ggml.F32 {
		sliceBytes = 512
	}
	return shape.slices*sliceBytes + shape.strips*j.projections()*StripRows*4
}

// ringDepth is the number of units that a warp keeps in flight: all of its own, if they fit.
func (j job) ringDepth(shape matvecShape, sharedBytes uint32) uint32 {
	perWarp := sharedBytes / shape.warps
	fitting := (perWarp - min(perWarp, j.besideRing(shape)+8)) / (UnitBytes(j.Weights.Type) + 8)
	own := ceilDiv(j.layout.Steps, shape.warps) * shape.strips * j.projections()
	return min(max(fitting, 2), own, 16)
}

func (j job) matvec(shape matvecShape) routing.Schedule {
	schedule := routing.Schedule{BatchInvariant: true}
	if j.groupsExperts() {
		schedule.Launches = append(schedule.Launches, j.expertSchedule(workspace{}))
	}
	columns := selection{Tokens: j.Tokens, Groups: j.columnGroups(shape.tokens)}
	if j.Form == routing.Experts {
		columns.Tokens, columns.TopK, columns.Experts = columns.Groups, j.TopK, j.Weights.Matrices
	}
	savedBytes := shape.strips * j.projections() * shape.tokens * StripRows * 4
	warpBytes := max(shape.depth*UnitBytes(j.Weights.Type), savedBytes) + j.besideRing(shape) + roundUp(8*shape.depth, 16)
	blocks := uint64(ceilDiv(j.layout.Strips, shape.strips)) * uint64(columns.Groups)
	for _, pass := range j.passes() {
		schedule.Launches = append(schedule.Launches, routing.Launch{
			Kernel: typedKernel("matvec", j.Weights.Type, j.inputParameter(), j.gateUpParameter(),
				routing.Number("hopper", shape.hopper), routing.Number("tokens", shape.tokens), routing.Number("strips", shape.strips),
				routing.Number("warps", shape.warps), routing.Number("depth", shape.depth),
				routing.Number("slices", shape.slices), routing.Number("early", shape.early), routing.Number("wide", shape.wide)),
			Geometry: geometry(blocks, 32*shape.warps, shape.warps*warpBytes),
			Bindings: slices.Concat(j.weightBuffers(pass), j.activationBuffers(), j.outputBuffers(pass),
				[]routing.Binding{read(routing.IDs, j.Form == routing.Experts), written(routing.Faults)}),
			Arguments: struct {
				Layout
				Activations activations
				Output      output
				Selection   selection
			}{j.layout, j.activations(), j.output(), columns},
		})
	}
	return schedule
}
