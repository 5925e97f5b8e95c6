package cudaplan

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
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
	Type, OutputType  ggml.Type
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
		text("value", c.Type), text("output", c.OutputType), text("batches", c.Batches), text("m", c.M), text("n", c.N), text("k", c.K),
		matrix("a", c.Left), matrix("b", c.Right), matrix("c", c.C), matrix("y", c.Y), text("alpha", c.Alpha), text("beta", c.Beta),
		text("bias", arith.Flag(c.HasBias)), text("activation", c.Activation.Code()),
	}}}
}

// Dispatch names the call by its descriptor. The kernels behind it are the library's own affair.
func (c *LibraryCall) Dispatch() routing.Dispatch {
	launch := c.launch()
	return launch.Dispatch()
}

// IsLibraryCall reports whether a dispatch stands for a LibraryCall.
func IsLibraryCall(dispatch routing.Dispatch) bool {
	return strings.HasPrefix(dispatch.Kernel, string(CuBLASLt)+"<")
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
func (g gemmJob) library() (_ routing.Schedule, ok bool) {
	left, leftFits := asLibraryMatrix(&g.Left, g.M, g.K)
	right, rightFits := asLibraryMatrix(&g.Right, g.K, g.N)
	if !g.target.Has(CuBLASLt) || !leftFits || !rightFits {
		return routing.Schedule{}, false
	}
	call := LibraryCall{Type: g.Type, M: g.M, N: g.N, K: g.K, Left: left, Right: right, WorkspaceBytes: 4 << 20}
	if g.target.Has(Wgmma) {
		call.WorkspaceBytes = 32 << 20 // both sizes are NVIDIA's advice
	}
	schedule := routing.Schedule{WorkspaceBytes: call.WorkspaceBytes}
	if schedule.Launches, ok = g.fusedCalls(call); ok {
		return schedule, true
	}

	// The library leaves plain F32 sums, in Y if that can hold them, and the epilogue is ours.
	sums := read(routing.Y, true)
	if g.Type != ggml.F32 {
		sums = routing.Binding{Operand: routing.Workspace, Offset: call.WorkspaceBytes}
		schedule.WorkspaceBytes += boundedProduct(g.outputs(), 4)
	}
	bindings := g.Bindings()
	bindings[2], bindings[3], bindings[4] = sums, sums, sums
	bindings[4].Writes = true
	call.OutputType, call.Alpha = ggml.F32, 1
	schedule.Launches, ok = g.batchCalls(call, bindings, g.outputView())
	schedule.Launches = append(schedule.Launches, g.finish(sums, 1))
	return schedule, ok
}

// fusedCalls leaves the epilogue to the library, unless it lacks the layout of C or would lose accuracy: its GELU is
// too rough for F32, and its kernels for unaligned 16-bit operands round the sums before the epilogue.
func (g gemmJob) fusedCalls(call LibraryCall) (launches []routing.Launch, ok bool) {
	call.OutputType, call.Alpha, call.HasBias, call.Activation = g.Type, g.Alpha, g.HasBias, g.Activation
	bindings, c := g.Bindings(), g.outputView()
	switch stored, fits := asLibraryMatrix(&g.C, g.M, g.N); {
	case g.Type == ggml.F32 && g.Activation == routing.GELU:
		return nil, false
	case !g.HasC:
	case fits && !stored.Transposed:
		c, call.Beta = g.C, g.Beta
	case !g.HasBias && g.Beta == 1 && g.C.ColStride == 1 && g.C.RowStride|g.C.Batches.StrideBits() == 0:
		call.HasBias, bindings[2], bindings[3] = true, bindings[3], bindings[2] // C is a bias
	default:
		return nil, false
	}
	launches, ok = g.batchCalls(call, bindings, c)
	hasEpilogue := g.HasC || g.HasBias || g.Activation != routing.NoActivation
	return launches, ok && (g.Type == ggml.F32 || !hasEpilogue || !slices.ContainsFunc(launches, isUnaligned))
}

func isUnaligned(launch routing.Launch) bool {
	call := launch.Arguments.(*LibraryCall)
	return min(call.Left.Alignment, call.Right.Alignment, call.C.Alignment, call.Y.Alignment) < routing.OperandAlignment ||
		(call.N|call.K)%8 != 0
}

func (g gemmJob) outputView() routing.View {
	batches := routing.NewWalk([]routing.Axis{{Extent: g.Batches, Stride: uint64(g.M) * uint64(g.N)}})
	return routing.View{Batches: batches, RowStride: uint64(g.N), ColStride: 1}
}

// batchCalls makes a call of each run of batches through which every operand steps evenly. It fails if they are many.
func (g gemmJob) batchCalls(call LibraryCall, bindings []routing.Binding, c routing.View) (launches []routing.Launch, ok bool) {
	const mostCalls, mostBatches = 64, math.MaxUint16
	y := g.outputView()
	call.C, _ = asLibraryMatrix(&c, g.M, g.N)
	call.Y, _ = asLibraryMatrix(&y, g.M, g.N)
	even := min(g.Left.Batches.Extents[0], g.Right.Batches.Extents[0], c.Batches.Extents[0])
	if uint64(g.Batches/even)*uint64(arith.CeilDiv(even, mostBatches)) > mostCalls {
		return nil, false
	}
	for first := uint32(0); first < g.Batches; first += call.Batches {
		call.Batches = min(even-first%even, mostBatches)
		own, placed := call, append(slices.Clone(bindings), written(routing.Workspace))
		place := func(matrix *LibraryMatrix, binding int, view *routing.View, elementType ggml.Type) {
			offset, size := view.Batches.Offset(first), elementType.BlockBytes()
			placed[binding].Offset += offset * uint64(size)
			matrix.Alignment = size * runOf(elementType, offset|matrix.Leading|matrix.BatchStride)
		}
		place(&own.Left, 0, &g.Left, call.Type)
		place(&own.Right, 1, &g.Right, call.Type)
		place(&own.C, 2, &c, call.OutputType)
		place(&own.Y, 4, &y, call.OutputType)
		launch := own.launch()
		launch.Bindings = placed
		launches = append(launches, launch)
	}
	return launches, true
}
