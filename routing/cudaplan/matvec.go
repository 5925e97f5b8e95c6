package cudaplan

import (
	"slices"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

type selection struct {
	Tokens, TopK, Experts, GroupsPerWindow     uint32
	GroupsPerMatrix, ClustersPerWindow, Strips divisor
	_                                          uint32
}

func (j job) matvec(shape matvecShape) (routing.Schedule, error) {
	windows, groups := j.windows(shape)
	if groups*uint64(j.layout.Strips) > maxIndex {
		return routing.Schedule{}, tooManyTiles()
	}
	schedule := routing.Schedule{BatchInvariant: true}
	if j.groupsExperts() {
		schedule.Launches = append(schedule.Launches, j.expertSchedule(workspace{}))
	}
	columns := selection{
		Tokens: j.Tokens, GroupsPerWindow: uint32(groups), GroupsPerMatrix: divisorOf(arith.CeilDiv(j.Tokens, shape.tokens)),
		ClustersPerWindow: divisorOf(shape.clusters), Strips: divisorOf(j.layout.Strips),
	}
	if j.Form == routing.Experts {
		columns.Tokens, columns.TopK, columns.Experts = uint32(j.OutputRows()), j.TopK, j.Weights.Matrices
	}
	earlyFlight, flight := j.matvecFlights(shape)
	kernel := typedKernel("matvec", j.Weights.Type, j.inputParameter(), j.gateUpParameter(),
		j.expertsParameter(), routing.Number("hopper", arith.Flag(j.target.Has(Wgmma))),
		routing.Number("tokens", shape.tokens), routing.Number("warps", shape.warps), routing.Number("span", shape.span),
		routing.Number("overlaid", arith.Flag(j.overlaysSums(shape))), routing.Number("one_batch", arith.Flag(shape.hasOneBatch)),
		routing.Number("segments", shape.segments), routing.Number("split", shape.split), routing.Number("strips", shape.strips), routing.Number("stages", shape.stages),
		routing.Number("flight", flight), routing.Number("early_flight", earlyFlight), routing.Number("cluster_blocks", shape.split), routing.Number("resident", shape.resident))
	for _, pass := range j.passes() {
		schedule.Launches = append(schedule.Launches, routing.Launch{
			Kernel:   kernel,
			Geometry: geometry(windows*uint64(shape.clusters)*uint64(shape.split), 32*(shape.warps+1), j.matvecSharedBytes(shape)),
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
	return schedule, nil
}

// matvecFlights returns how many slots may be on their way before the first activations have arrived, and after.
// A block that starts beside the last kernel's also holds up that one's activations.
func (j job) matvecFlights(shape matvecShape) (early, late uint32) {
	slots := func(percent uint32) uint32 { return min(j.flight(j.turnBytes(shape), percent), shape.stages) }
	usual := slots(100 / shape.blocksPerCore)
	switch {
	case j.Form == routing.Dense && j.Tokens > 4 && (j.weightsFitShared(2) || j.hasShortCodes()):
		return 1, usual // the activations are many, and take longer than the weights
	case shape.blocksPerCore < shape.resident && (j.weightsFitShared(2) || j.Tokens > 1):
		return slots(60), slots(160)
	case shape.blocksPerCore < shape.resident:
		return slots(75), slots(160)
	case j.Tokens == 1 && shape.blocksPerCore == 2 && j.hasLargeSlots(shape):
		return 1, usual
	default:
		return usual, usual
	}
}

// hasLargeSlots says that a second slot on its way would hold up the first activations. Rows of several turns mind it sooner.
func (j job) hasLargeSlots(shape matvecShape) bool {
	if j.hasOneTurn(shape) {
		return j.matvecSlotBytes(shape) > 30<<10
	}
	return j.matvecSlotBytes(shape) > 20<<10
}
