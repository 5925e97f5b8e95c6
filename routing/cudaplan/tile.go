package cudaplan

import (
	"slices"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// maxGroupedExperts is the size of the schedule kernel's histogram.
const maxGroupedExperts = 8192

// tileFlightPercent allows for tiles leaving some multiprocessors idle, and for their copies being small.
const tileFlightPercent = 160

// bandPanels is how many panels the tile kernel works through at once.
const bandPanels = 16

// stagedStepBytes is the size of one token's step of activations, as halves.
const stagedStepBytes = 2 * stepValues

// workspace says where the tile kernel's inputs lie. The number of panels in use comes first.
type workspace struct {
	panelTokens                                    uint32
	matrixOfPanel, seatOfSlot, seats, panels, size uint64
}

// mostPanels bounds the number of panels, whatever the ids are.
func (j job) mostPanels(panelTokens uint32) uint64 {
	if j.Form != routing.Experts {
		return uint64(j.layout.Matrices) * uint64(arith.CeilDiv(j.Tokens, panelTokens))
	}
	return j.MostExpertTiles(j.layout.Matrices, panelTokens)
}

func (j job) workspace(panelTokens uint32) workspace {
	const alignment, seatBytes = 256, 8
	panels := j.mostPanels(panelTokens)
	w := workspace{panelTokens: panelTokens}
	reserve := func(bytes uint64) uint64 {
		at := w.size
		w.size += arith.RoundUp(bytes, alignment)
		return at
	}
	if j.Form == routing.Experts {
		reserve(4)
		w.matrixOfPanel, w.seatOfSlot = reserve(4*panels), reserve(4*j.OutputRows())
	}
	w.seats = reserve(panels * uint64(panelTokens) * seatBytes)
	w.panels = reserve(boundedProduct(panels*uint64(panelTokens), uint64(j.layout.Steps)*stagedStepBytes))
	return w
}

// at binds a piece of the workspace, or a placeholder if there is none.
func (w workspace) at(offset uint64, writes bool) routing.Binding {
	if w.size == 0 {
		return read(routing.Workspace, false)
	}
	return routing.Binding{Operand: routing.Workspace, Offset: offset, Writes: writes}
}

func (j job) tiles(shape tileShape) (routing.Schedule, error) {
	panels, rowTiles := j.mostPanels(shape.tokens), uint64(j.rowTiles(shape))
	if max(panels*uint64(shape.tokens), panels*rowTiles*uint64(shape.split)) > maxIndex {
		return routing.Schedule{}, tooManyTiles()
	}
	w := j.workspace(shape.tokens)
	schedule := routing.Schedule{WorkspaceBytes: w.size}
	var panelsPerMatrix uint32
	if j.Form == routing.Experts {
		schedule.Launches = append(schedule.Launches, j.expertSchedule(w))
	} else {
		panelsPerMatrix = arith.CeilDiv(j.Tokens, shape.tokens)
	}
	schedule.Launches = append(schedule.Launches, j.stage(w, panelsPerMatrix))

	blocks := panels * rowTiles * uint64(shape.split)
	if shape.split == 1 {
		blocks = min(blocks, uint64(j.target.Cores))
	}
	for _, pass := range j.passes() {
		schedule.Launches = append(schedule.Launches, routing.Launch{
			Kernel: typedKernel("tile", j.Weights.Type, j.gateUpParameter(), routing.Number("hopper", arith.Flag(j.usesWgmma())),
				routing.Number("warpgroups", shape.warpgroups), routing.Number("tokens", shape.tokens), routing.Number("split", shape.split),
				routing.Number("weight_stages", shape.weightStages), routing.Number("activation_stages", shape.activationStages),
				routing.Number("batch", shape.batch),
				routing.Number("flight", min(j.flight(j.stageWeightBytes(shape), tileFlightPercent), shape.weightStages))),
			Geometry: geometry(blocks, 128*(shape.warpgroups+1), j.tileSharedBytes(shape)),
			Bindings: slices.Concat(j.weightBuffers(pass),
				[]routing.Binding{w.at(w.panels, false), w.at(w.seats, false), w.at(0, false), w.at(w.matrixOfPanel, false)},
				j.outputBuffers(pass)),
			Arguments: struct {
				Layout
				Output                                    output
				PanelsPerMatrix, RowTiles, LastBandPanels divisor
				_                                         uint32
			}{
				Layout: j.layout, Output: j.output(), PanelsPerMatrix: divisorOf(panelsPerMatrix),
				RowTiles: divisorOf(uint32(rowTiles)), LastBandPanels: divisorOf(uint32(panels % bandPanels)),
			},
		})
	}
	return schedule, nil
}

func (j job) stage(w workspace, panelsPerMatrix uint32) routing.Launch {
	const mostThreads = 1024
	input, seatsPerMatrix := j.activations(), panelsPerMatrix*w.panelTokens
	blocks := uint64(j.layout.Matrices) * uint64(seatsPerMatrix)
	if j.Form == routing.Experts {
		blocks = j.OutputRows() / uint64(input.Uses.Value)
	}
	return routing.Launch{
		Kernel:   routing.Kernel{Name: "stage", Parameters: []routing.Parameter{j.inputParameter()}},
		Geometry: geometry(blocks, min(arith.RoundUp(8*j.layout.Steps, 32), mostThreads), mostThreads/32*4),
		Bindings: append(j.activationBuffers(), w.at(w.seatOfSlot, false), w.at(w.seats, true), w.at(w.panels, true)),
		Arguments: struct {
			Activations                 activations
			Steps, FirstMatrix          uint32
			PanelTokens, SeatsPerMatrix divisor
		}{input, j.layout.Steps, j.layout.FirstMatrix, divisorOf(w.panelTokens), divisorOf(seatsPerMatrix)},
	}
}

// expertSchedule fills the caller's scratch and checks the ids. With a workspace, it also seats the slots.
func (j job) expertSchedule(w workspace) routing.Launch {
	const warps = 32
	return routing.Launch{
		Kernel:   routing.Kernel{Name: "schedule"},
		Geometry: geometry(uint64(j.layout.Matrices), 32*warps, 4*(warps+1+maxGroupedExperts)),
		Bindings: []routing.Binding{
			read(routing.IDs, true), written(routing.ExpertCounts), written(routing.ExpertRows), written(routing.Faults),
			w.at(0, true), w.at(w.matrixOfPanel, true), w.at(w.seatOfSlot, true), w.at(w.seats, true),
		},
		Arguments: struct{ Tokens, TopK, Experts, FirstMatrix, Matrices, PanelTokens uint32 }{
			j.Tokens, j.TopK, j.Weights.Matrices, j.layout.FirstMatrix, j.layout.Matrices, w.panelTokens,
		},
	}
}
