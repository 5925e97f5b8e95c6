package job

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/routing"
)

// tensorOps is the family of the norms, MatMul and Gemm.
var tensorOps = family{slices.Concat(capability.NormEntrypoints(), capability.GemmEntrypoints()), inferTensorOp, tensorSlots, expectTensorOp}

// inferTensorOp asks for every output that the op has.
func inferTensorOp(entrypoint capability.Entrypoint, given *Given) (capability.Request, error) {
	request := capability.NewTensorRequest(entrypoint)
	for operand := range routing.OperandCount {
		if input := request.Invocation.Input(operand); input != nil && given.has(operand.String()) {
			tensor, shape := given.Tensors[operand.String()], []uint32{}
			for _, extent := range tensor.Shape {
				shape = append(shape, uint32(min(extent, math.MaxUint32)))
			}
			if *input = (routing.Tensor{Type: tensor.Type, Shape: routing.NewDims(shape...)}); tensor.Type == ggml.F64 {
				input.Type = ggml.F32
			}
		}
	}
	var err error
	if norm, gemm := &request.Invocation.Norm, &request.Invocation.Gemm; entrypoint.IsNorm() {
		norm.Sum, norm.Mean, norm.InvStd = entrypoint.AddsSkip(), true, true
		err = cmp.Or(attribute(given, "axis", &norm.Axis, parseAxis), attribute(given, "epsilon", &norm.Epsilon, parseFloat))
	} else {
		err = cmp.Or(attribute(given, "alpha", &gemm.Alpha, parseFloat), attribute(given, "beta", &gemm.Beta, parseFloat),
			attribute(given, "trans_a", &gemm.TransA, strconv.ParseBool), attribute(given, "trans_b", &gemm.TransB, strconv.ParseBool),
			attribute(given, "activation", &gemm.Activation, parseActivation))
	}
	return request, err
}

func attribute[T any](given *Given, name string, field *T, parse func(string) (T, error)) (err error) {
	text, ok := given.Attributes[name]
	if !ok {
		return nil
	}
	delete(given.Attributes, name)
	if *field, err = parse(strings.ToLower(strings.TrimSpace(text))); err != nil {
		return fmt.Errorf("attribute %s is %q: %w", name, text, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

func parseAxis(text string) (int32, error) {
	value, err := strconv.ParseInt(text, 10, 32)
	return int32(value), err
}

func parseFloat(text string) (float32, error) {
	value, err := strconv.ParseFloat(text, 32)
	return float32(value), err
}

// parseActivation leaves unknown names for the oracle to refuse.
func parseActivation(text string) (routing.Activation, error) {
	if text == "none" {
		return routing.NoActivation, nil
	}
	return routing.Activation(text), nil
}

// tensorSlots gives a strided input the shape of the memory that it spans.
func tensorSlots(request capability.Request) (slots []Slot, _ error) {
	plan := capability.Answer(request)
	if !plan.Executable {
		return nil, plan.Err()
	}
	for operand := range routing.OperandCount {
		described := plan.Operand(operand)
		if described.IsZero() {
			continue
		}
		slot := Slot{Name: operand.String(), Operand: operand, Type: described.Type, Shape: []int{}}
		for _, extent := range described.Shape.Values() {
			slot.Shape = append(slot.Shape, int(extent))
		}
		if !described.Strides.IsZero() {
			slot.Shape = []int{int(described.Bytes() / uint64(slot.Type.BlockBytes()))}
		}
		slots = append(slots, slot)
	}
	return slots, nil
}

func expectTensorOp(job *Job, sample reference.Sample) (expected []*reference.Expected, err error) {
	var values reference.Values
	for _, slot := range job.Slots {
		if slot.IsOutput() {
			continue
		}
		if values[slot.Operand], err = job.Tensors[slot.Operand].Floats(); err != nil {
			return nil, err
		}
	}
	all := reference.Tensors(&job.Plan, &values, sample)
	for _, slot := range job.Outputs() {
		expected = append(expected, all[slot.Operand])
	}
	return expected, nil
}
