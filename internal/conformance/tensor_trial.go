package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/internal/tensor"
	"github.com/ggmlcap/ggmlcap/routing"
)

// tensorTrial is a trial of a norm, MatMul or Gemm. Its values are rounded to their types when it runs.
type tensorTrial struct {
	*trial
	values reference.Values
}

func (s *suite) newTensorTrial(t *testing.T, device *ggmlcap.Device, request capability.Request) *tensorTrial {
	t.Helper()
	tr := &tensorTrial{trial: planTrial(t, device, request)}
	tr.gaussian = true
	for operand := range routing.Y {
		if input := tr.plan.Operand(operand); !input.IsZero() {
			tr.values[operand] = withGapsPoisoned(&input, synth.Gaussian(int(input.Bytes())/int(input.Type.BlockBytes()), s.Seed+uint64(operand)))
		}
	}
	return tr
}

// withGapsPoisoned puts NaN wherever the strides of a tensor do not lead.
func withGapsPoisoned(input *routing.Tensor, values []float32) []float32 {
	if input.Strides.IsZero() || len(values) == 0 {
		return values
	}
	poisoned := slices.Repeat([]float32{float32(math.NaN())}, len(values))
	var keep func(offset uint64, axes []routing.Axis)
	keep = func(offset uint64, axes []routing.Axis) {
		poisoned[offset] = values[offset]
		for step := uint64(0); len(axes) > 0 && step < uint64(axes[0].Extent); step++ {
			keep(offset+step*axes[0].Stride, axes[1:])
		}
	}
	keep(0, input.Axes())
	return poisoned
}

func (tr *tensorTrial) decode(operand routing.Operand, data []byte) []float32 {
	tr.t.Helper()
	elementType := tr.plan.Operand(operand).Type
	values := make([]float32, len(data)/int(elementType.BlockBytes()))
	must(tr.t, ggml.Decode(elementType, values, data))
	return values
}

// run checks the launches and the guards, and returns the outputs.
func (tr *tensorTrial) run() (outputs *reference.Values) {
	tr.t.Helper()
	staged := &staging{trial: tr.trial}
	for operand := range routing.ExpertCounts {
		switch described := tr.plan.Operand(operand); {
		case described.IsZero():
		case operand.IsWritten():
			staged.guard(operand)
		default:
			data := tensor.FromFloats(described.Type, tr.values[operand])
			staged.Buffers[operand], tr.values[operand] = tr.upload(data), tr.decode(operand, data)
		}
	}
	must(tr.t, tr.send(newStream(tr.t, tr.device), staged))
	outputs = &reference.Values{}
	for operand := routing.Y; operand < routing.ExpertCounts; operand++ {
		if size := tr.sizes[operand]; size > 0 {
			outputs[operand] = tr.decode(operand, staged.between(operand))
		}
	}
	return outputs
}

// verify runs the request, and judges it.
func (tr *tensorTrial) verify() (outputs *reference.Values) {
	tr.t.Helper()
	outputs = tr.run()
	var sample reference.Sample
	if gemm := tr.plan.Device.Program.Gemm; gemm != nil && uint64(len(outputs[routing.Y]))*uint64(gemm.K+200) > referenceBudget/16 {
		sample = reference.Sample{Rows: 24, Cols: 48}
	}
	expected := reference.Tensors(&tr.plan, &tr.values, sample)
	for operand, output := range outputs {
		if len(output) > 0 {
			tr.compare(routing.Operand(operand), expected[routing.Operand(operand)], output)
		}
	}
	return outputs
}

// tensorCase is a request without weights, and what to do to its Gaussian inputs.
type tensorCase struct {
	name    string
	request capability.Request
	change  func(*reference.Values)
}

func (s *suite) runTensorCases(t *testing.T, device *ggmlcap.Device, cases []tensorCase) {
	t.Helper()
	for _, c := range cases {
		invocation := &c.request.Invocation
		name := fmt.Sprintf("%v/%s/%s", max(invocation.Norm.X.Type, invocation.Gemm.A.Type), invocation.Entrypoint, c.name)
		parallel(t, name, func(t *testing.T) {
			tr := s.newTensorTrial(t, device, c.request)
			if c.change != nil {
				tr.gaussian = false
				c.change(&tr.values)
			}
			tr.verify()
		})
	}
}

var elementTypes = []ggml.Type{ggml.F32, ggml.F16, ggml.BF16}

type dims = []uint32

func packed(elementType ggml.Type, extents dims) routing.Tensor {
	if extents == nil {
		return routing.Tensor{}
	}
	return routing.Tensor{Type: elementType, Shape: routing.NewDims(extents...)}
}

// typesFor gives case i every type at full depth, and otherwise each type its turn.
func (s *suite) typesFor(i int) []ggml.Type {
	if s.Depth == Whole {
		return elementTypes
	}
	return elementTypes[i%len(elementTypes):][:1]
}
