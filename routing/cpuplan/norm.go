package cpuplan

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Normalize is the kernel of the norms. A task is some whole rows.
const Normalize = "norm"

// NormLayout is the argument of a norm's launch.
type NormLayout struct {
	routing.Norm
	Instructions routing.Feature
	TaskRows     uint32

	// Each worker has ScratchBytes of the workspace. The wide regions hold F32 copies, and are empty for F32.
	ScratchBytes                         uint64
	Terms, WideRow, WideScale, WideShift Region
}

// Norm schedules a norm.
func (Planner) Norm(target *routing.Target, norm *routing.Norm) (routing.Schedule, error) {
	const rowsWorthWidening, rowCycles = 32, 200
	layout := &NormLayout{Norm: *norm, Instructions: Instructions(target)}
	rows, width := uint64(norm.Rows), uint64(norm.Width)
	layout.TaskRows = uint32(min(arith.CeilDiv(rows, tasksPerThread*threads(target)), rowsWorthWidening))

	var worker arena
	wide := func(elementType ggml.Type) Region {
		if elementType == ggml.F32 {
			return Region{}
		}
		return worker.take(4 * width)
	}
	layout.Terms = worker.take(2 * cacheLine)
	layout.WideRow, layout.WideScale, layout.WideShift = wide(norm.Type), wide(norm.ScaleType), wide(norm.ShiftType)
	layout.ScratchBytes = worker.bytes

	tasks := arith.CeilDiv(rows, uint64(layout.TaskRows))
	workers := Workers(target, tasks, float64(rows)*(rowCycles+float64(width)/2))
	launch := routing.Launch{
		Kernel:    KernelFor(Normalize, layout.Instructions, norm.Type, Floats),
		Geometry:  Geometry(tasks, 1, workers),
		Bindings:  append(norm.Bindings(), routing.Binding{Operand: routing.Workspace, Writes: true}),
		Arguments: layout,
	}
	return routing.Schedule{Launches: []routing.Launch{launch}, WorkspaceBytes: uint64(workers) * worker.bytes, BatchInvariant: true}, nil
}
