package conformance

import (
	"cmp"
	"compress/gzip"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/routing"
)

// onnxCases is where the cases lie, from the testdata folder. They hold ONNX's own test data, which is not kept here.
const onnxCases = "../../shared/golden/onnx-cases.jsonl.gz"

type onnxTensor struct {
	Type  string    `json:"dtype"`
	Shape dims      `json:"shape"`
	Data  []float32 `json:"data"`
}

func (o *onnxTensor) describe() routing.Tensor {
	return packed(map[string]ggml.Type{"float32": ggml.F32, "float16": ggml.F16}[o.Type], o.Shape)
}

type onnxCase struct {
	Name       string             `json:"name"`
	Op         string             `json:"op"`
	Attributes map[string]float32 `json:"attributes"`
	Inputs     []*onnxTensor      `json:"inputs"`
	Outputs    []*onnxTensor      `json:"outputs"`
}

type operands = []routing.Operand

var (
	normOutputs = operands{routing.Y, routing.Mean, routing.InvStd, routing.Sum}
	// onnxOps gives the operand of each slot of each operator.
	onnxOps = map[string]struct {
		entrypoint      capability.Entrypoint
		inputs, outputs operands
	}{
		"LayerNormalization":               {capability.LayerNorm, operands{routing.X, routing.Scale, routing.Shift}, normOutputs},
		"RMSNormalization":                 {capability.RMSNorm, operands{routing.X, routing.Scale}, normOutputs},
		"SimplifiedLayerNormalization":     {capability.RMSNorm, operands{routing.X, routing.Scale}, operands{routing.Y, routing.InvStd}},
		"SkipLayerNormalization":           {capability.SkipLayerNorm, operands{routing.X, routing.Skip, routing.Scale, routing.Shift, routing.Bias}, normOutputs},
		"SkipSimplifiedLayerNormalization": {capability.SkipRMSNorm, operands{routing.X, routing.Skip, routing.Scale, routing.Bias}, normOutputs},
		"MatMul":                           {capability.MatMul, operands{routing.A, routing.B}, operands{routing.Y}},
		"Gemm":                             {capability.Gemm, operands{routing.A, routing.B, routing.C}, operands{routing.Y}},
	}
)

func (s *suite) onnx(t *testing.T) {
	file, err := os.Open(filepath.Join(s.Testdata, onnxCases))
	if errors.Is(err, fs.ErrNotExist) && os.Getenv("CI") != "true" {
		t.Skipf("needs the ONNX cases beside the repository: %v", err)
	}
	must(t, err)
	closeAtEnd(t, file)
	text, err := gzip.NewReader(file)
	must(t, err)
	count := 0
	for decoder := jsontext.NewDecoder(text); decoder.PeekKind() != jsontext.KindInvalid; count++ {
		var c onnxCase
		must(t, json.UnmarshalDecode(decoder, &c))
		parallel(t, c.Name, func(t *testing.T) { s.verifyONNX(t, &c) })
	}
	if want := 93; count != want {
		t.Errorf("read %d cases of %d", count, want)
	}
}

func (c *onnxCase) request(t *testing.T) (request capability.Request, inputs reference.Values) {
	t.Helper()
	op := onnxOps[c.Op]
	request = capability.NewTensorRequest(op.entrypoint)
	for slot, input := range c.Inputs {
		if input != nil {
			*request.Invocation.Input(op.inputs[slot]), inputs[op.inputs[slot]] = input.describe(), input.Data
		}
	}
	norm, gemm := &request.Invocation.Norm, &request.Invocation.Gemm
	for slot, output := range c.Outputs {
		asks := map[routing.Operand]*bool{routing.Sum: &norm.Sum, routing.Mean: &norm.Mean, routing.InvStd: &norm.InvStd}
		*cmp.Or(asks[op.outputs[slot]], new(bool)) = output != nil
	}
	for name, value := range c.Attributes {
		switch name {
		case "axis":
			norm.Axis = int32(value)
		case "epsilon":
			norm.Epsilon = value
		case "alpha":
			gemm.Alpha = value
		case "beta":
			gemm.Beta = value
		case "transA":
			gemm.TransA = value != 0
		case "transB":
			gemm.TransB = value != 0
		default:
			t.Fatalf("attribute %s is not known", name)
		}
	}
	return request, inputs
}

// verifyONNX judges by the case's outputs, and by the reference too, which thereby has to agree with them.
func (s *suite) verifyONNX(t *testing.T, c *onnxCase) {
	t.Helper()
	request, inputs := c.request(t)
	tr := &tensorTrial{planTrial(t, s.device, request), inputs}
	got, tolerance := tr.verify(), reference.NormTolerance(c.Inputs[0].describe().Type)
	for slot, want := range c.Outputs {
		if want == nil {
			continue
		}
		operand := onnxOps[c.Op].outputs[slot]
		if planned := tr.plan.Operand(operand); planned != want.describe() {
			t.Fatalf("%v is planned as %v, and should be %v", operand, planned, want.describe())
		}
		var largest, worst float64
		for i, value := range want.Data {
			largest, worst = max(largest, math.Abs(float64(value))), max(worst, math.Abs(float64(got[operand][i])-float64(value)))
		}
		if !(worst <= tolerance*largest) {
			t.Errorf("%v is off by %.3g, and its largest value is %.3g; %s", operand, worst, largest, tr.kernels())
		}
	}
}
