package cudaplan

import (
	"fmt"
	"math"
	"slices"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// CuBLASLt says that the machine has NVIDIA's library of that name.
const CuBLASLt routing.Feature = "cublaslt"

// LibraryMatrix is an operand as cuBLASLt sees it: column-major, which makes it the transpose of ours.
type LibraryMatrix struct {
	Transposed           bool
	Leading, BatchStride uint64
	// Alignment is in bytes. It is what the plan guarantees, so that the algorithm does not depend on an address.
	Alignment uint32
}

// LibraryCall is the argument of a launch that is one call of cublasLtMatmul, which computes Yᵀ = Rightᵀ·Leftᵀ.
// Its bindings are left, right, C, bias, Y and the workspace.
type LibraryCall struct {
	Type              ggml.Type
	Batches, M, N, K  uint32
	Left, Right, C, Y LibraryMatrix
	Alpha, Beta       float32
	HasBias           bool
	Activation        routing.Activation
	WorkspaceBytes    uint64
}

func (c *LibraryCall) launch() routing.Launch {
	matrix := func(name string, m LibraryMatrix) routing.Parameter {
		order := 'N'
		if m.Transposed {
			order = 'T'
		}
		return routing.Parameter{Name: name, Value: fmt.Sprintf("%c/%d/%d/%d", order, m.Leading, m.BatchStride, m.Alignment)}
	}
	text := func(name string, value any) routing.Parameter {
		return routing.Parameter{Name: name, Value: fmt.Sprint(value)}
	}
	return routing.Launch{Geometry: geometry(1, 1, 0), Arguments: c, Kernel: routing.Kernel{Name: string(CuBLASLt), Parameters: []routing.Parameter{
		text("value", c.Type), text("batches", c.Batches), text("m", c.M), text("n", c.N), text("k", c.K),
		matrix("a", c.Left), matrix("b", c.Right), matrix("c", c.C), matrix("y", c.Y), text("alpha", c.Alpha), text("beta", c.Beta),
		text("bias", flag(c.HasBias)), text("activation", c.Activation.Code()),
	}}}
}

// Dispatch names the call by its descriptor. The kernels behind it are the library's own affair.
func (c *LibraryCall) Dispatch() routing.Dispatch {
	launch := c.launch()
	return launch.Dispatch()
}

// asLibraryMatrix fails for a view that is not contiguous either way, or whose lines overlap.
func asLibraryMatrix(view *routing.View, rows, cols uint32) (_ LibraryMatrix, ok bool) {
	for _, transposed := range []bool{false, true} {
		along, between, length, lines := view.ColStride, view.RowStride, uint64(cols), rows
		if transposed {
			along, between, length, lines = between, along, uint64(rows), cols
		}
		if lines == 1 {
			between = length
		}
		if (along == 1 || length == 1) && between >= length && between <= math.MaxInt32 {
			return LibraryMatrix{Transposed: transposed, Leading: between, BatchStride: view.Batches.Strides[0]}, true
		}
	}
	return LibraryMatrix{}, false
}

// library schedules calls of cuBLASLt, if the target has it and it can describe both factors.
func (g gemmJob) library() (schedule routing.Schedule, ok bool) {
	left, leftFits := asLibraryMatrix(&g.Left, g.M, g.K)
	right, rightFits := asLibraryMatrix(&g.Right, g.K, g.N)
	if !g.target.Has(CuBLASLt) || !leftFits || !rightFits {
		return schedule, false
	}
	call := LibraryCall{
		Type: g.Type, M: g.M, N: g.N, K: g.K, Left: left, Right: right,
		Alpha: g.Alpha, HasBias: g.HasBias, Activation: g.Activation, WorkspaceBytes: 4 << 20,
	}
	if g.target.Has(Wgmma) {
		call.WorkspaceBytes = 32 << 20 // both sizes are NVIDIA's advice
	}
	bindings := append(g.Bindings(), written(routing.Workspace))
	cBinding, biasBinding := &bindings[2], &bindings[3]
	y := g.outputView()
	c := y
	switch stored, fits := asLibraryMatrix(&g.C, g.M, g.N); {
	case !g.HasC:
	case fits && !stored.Transposed:
		c, call.Beta = g.C, g.Beta
	case !g.HasBias && g.Beta == 1 && g.C.ColStride == 1 && g.C.RowStride|g.C.Batches.StrideBits() == 0:
		call.HasBias, biasBinding.Operand, cBinding.Operand = true, routing.C, routing.Y
	default:
		// C is first copied into Y, which rounds nothing.
		schedule.Launches = append(schedule.Launches, g.epilogue(routing.C, g.C, routing.NoActivation))
		call.Beta, cBinding.Operand = g.Beta, routing.Y
	}
	// The library's GELU is too rough for F32, whose Y can hold the sums as they are.
	activateAfter := g.Type == ggml.F32 && g.Activation == routing.GELU && try("fused_gelu", 0) == 0
	if activateAfter {
		call.Activation = routing.NoActivation
	}
	call.C, _ = asLibraryMatrix(&c, g.M, g.N)
	call.Y, _ = asLibraryMatrix(&y, g.M, g.N)
	calls, ok := g.batchCalls(call, bindings, &c.Batches, &y.Batches)
	if schedule.Launches = append(schedule.Launches, calls...); activateAfter {
		schedule.Launches = append(schedule.Launches, g.epilogue(routing.Y, y, g.Activation))
	}
	schedule.WorkspaceBytes = call.WorkspaceBytes
	return schedule, ok
}

func (g gemmJob) outputView() routing.View {
	batches := routing.NewWalk([]routing.Axis{{Extent: g.Batches, Stride: uint64(g.M) * uint64(g.N)}})
	return routing.View{Batches: batches, RowStride: uint64(g.N), ColStride: 1}
}

// epilogue is a launch that only sets Y to the activation of an operand.
func (g gemmJob) epilogue(source routing.Operand, view routing.View, activation routing.Activation) routing.Launch {
	launch := gemmJob{g.target, &routing.Gemm{
		Type: g.Type, Batches: g.Batches, M: g.M, N: g.N, Left: view, Right: view, C: view, HasC: true, Beta: 1, Activation: activation,
	}}.tiles()
	launch.Bindings[2].Operand = source
	return launch
}

// batchCalls makes a call of each run of batches through which every operand steps evenly. It fails if they are many.
func (g gemmJob) batchCalls(call LibraryCall, bindings []routing.Binding, c, y *routing.Walk) (launches []routing.Launch, ok bool) {
	const mostCalls, mostBatches = 64, math.MaxUint16
	even := min(g.Left.Batches.Extents[0], g.Right.Batches.Extents[0], c.Extents[0])
	if uint64(g.Batches/even)*uint64(ceilDiv(even, mostBatches)) > mostCalls {
		return nil, false
	}
	for first := uint32(0); first < g.Batches; first += call.Batches {
		call.Batches = min(even-first%even, mostBatches)
		own, placed := call, slices.Clone(bindings)
		for _, operand := range []struct {
			binding int
			walk    *routing.Walk
			matrix  *LibraryMatrix
		}{{0, &g.Left.Batches, &own.Left}, {1, &g.Right.Batches, &own.Right}, {2, c, &own.C}, {4, y, &own.Y}} {
			offset, size := operand.walk.Offset(first), g.Type.BlockBytes()
			placed[operand.binding].Offset = offset * uint64(size)
			operand.matrix.Alignment = size * runOf(g.Type, offset|operand.matrix.Leading|operand.matrix.BatchStride)
		}
		launch := own.launch()
		launch.Bindings = placed
		launches = append(launches, launch)
	}
	return launches, true
}
