package capability_test

import (
	"encoding/json/v2"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// tensorJSON spells a request from words such as x=F16[2,8], a=F32[4,4]/[1,4] for strides, and axis=0.
func tensorJSON(words string) string {
	entrypoint, rest, _ := strings.Cut(words, " ")
	text := fmt.Sprintf(`{"schema_version":1,"invocation":{"entrypoint":%q`, entrypoint)
	for word := range strings.FieldsSeq(rest) {
		name, value, _ := strings.Cut(word, "=")
		if elementType, shape, isTensor := strings.Cut(value, "["); isTensor {
			value = fmt.Sprintf(`{"type":%q,"shape":[%s}`, elementType, strings.Replace(shape, "/", `,"strides":`, 1))
		}
		text += fmt.Sprintf(",%q:%s", name, value)
	}
	return text + "}}"
}

func tensorRequest(t *testing.T, words string) (request capability.Request) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(tensorJSON(words)), &request), words)
	return request
}

func TestTensorRequestsGetRoutesAndShapes(t *testing.T) {
	for words, want := range map[string]string{
		"layer_norm x=F16[2,3,4] scale=F32[3,4] axis=1 epsilon=0 mean=true":                            "row_norm [2 3 4] 1",
		"skip_rms_norm x=BF16[2,8] scale=BF16[1,8] skip=BF16[] sum=true":                               "skip_row_norm [2 8] 1",
		"rms_norm x=F32[0,8] scale=F32[8]":                                                             "row_norm [0 8] 0",
		"matmul a=F32[3] b=F32[3]":                                                                     "gemv [] 1",
		"matmul a=F32[7,5,3] b=F32[3]":                                                                 "gemv [7 5] 1",
		"matmul a=F32[7,1,3] b=F32[7,3,2]":                                                             "gemv [7 1 2] 1",
		"matmul a=F32[7,1,3] b=F32[3,2]":                                                               "gemm [7 1 2] 1",
		"matmul a=F16[3,1,4,0] b=F16[2,0,5]":                                                           "gemm [3 2 4 5] 1",
		`gemm a=F32[3,2]/[1,9] b=F32[4,3] c=F32[4] trans_a=true trans_b=true beta=0 activation="gelu"`: "gemm [2 4] 1",
	} {
		request := tensorRequest(t, words)
		plan := capability.Answer(request)
		require.NoError(t, plan.Err(), words)
		assert.Equal(t, want, fmt.Sprint(plan.Route, " ", plan.OutputShape, " ", plan.Dispatches), words)

		text, err := json.Marshal(plan)
		require.NoError(t, err)
		var again capability.Plan
		require.NoError(t, json.Unmarshal(text, &again))
		assert.Equal(t, plan, again, "%s", text)
	}
}

func TestTensorRequestsHaveTheDefaultsOfONNX(t *testing.T) {
	plain := tensorRequest(t, "rms_norm x=F32[8] scale=F32[8]").Invocation.Norm
	skip := tensorRequest(t, "skip_layer_norm x=F32[8] scale=F32[8] skip=F32[8]").Invocation.Norm
	gemm := tensorRequest(t, "gemm a=F32[1,1] b=F32[1,1]").Invocation.Gemm
	assert.Equal(t, []float32{1e-5, 1e-12, -1, 1, 1}, []float32{plain.Epsilon, skip.Epsilon, float32(plain.Axis), gemm.Alpha, gemm.Beta})

	var early capability.Request
	text := `{"invocation":{"alpha":2,"a":{"shape":[1],"type":"f32"},"b":{"shape":[1],"type":"f32"},"entrypoint":"matmul"},"schema_version":1}`
	require.NoError(t, json.Unmarshal([]byte(text), &early))
	assert.Equal(t, float32(2), early.Invocation.Gemm.Alpha, "an attribute may come before the entry point")
}

func TestMismatchedTensorsAreNamedWithBothValues(t *testing.T) {
	for words, want := range map[string]string{
		"rms_norm x=Q8_0[32] scale=F32[32]":                        "unsupported_type: x is Q8_0",
		"rms_norm x=F16[8] scale=BF16[8]":                          "unsupported_type: scale is BF16, but x is F16",
		"layer_norm x=F32[2,8] scale=F32[8] shift=F32[7]":          "invalid_dimensions: shift has shape [7], but the normalized part of x is [8]",
		"layer_norm x=F32[2,3] scale=F32[3,2] axis=0":              "scale has shape [3 2], but the normalized part of x is [2 3]",
		"layer_norm x=F32[2,8] scale=F32[8] axis=-3":               "axis is -3, but x has shape [2 8]",
		"layer_norm x=F32[] scale=F32[]":                           "axis is -1, but x has shape []",
		"layer_norm x=F32[2,0] scale=F32[0]":                       "2 rows of 0",
		"layer_norm x=F32[65536,65536,2] scale=F32[2]":             "4294967296 rows of 2",
		"rms_norm x=F32[8] scale=F32[8] epsilon=-1":                "epsilon is -1",
		"rms_norm x=F32[8]/[2] scale=F32[8]":                       "unsupported_layout: x has strides",
		"skip_rms_norm x=F16[2,8] scale=F32[8] skip=F32[8]":        "skip is F32, but x is F16",
		"skip_rms_norm x=F16[2,8] scale=F32[8] skip=F16[3,8]":      "skip has shape [3 8], which does not broadcast to [2 8]",
		"skip_rms_norm x=F16[2,8] scale=F16[8] skip=F16[8] axis=0": "only the last axis",
		"matmul a=F16[2,3] b=F32[3,2]":                             "b is F32, but a is F16",
		"matmul a=F32[2,3] b=F32[2,3]":                             "a has shape [2 3] and inner size 3, but b has shape [2 3] and inner size 2",
		"matmul a=F32[2,1,3] b=F32[3,3,1]":                         "a has shape [2 1 3] and b has shape [3 3 1], whose batch axes",
		"matmul a=F32[] b=F32[1]":                                  "a has shape [] and b has shape [1]",
		"gemm a=F32[3] b=F32[3,2]":                                 "at least two axes",
		"gemm a=F32[2,3] b=F32[3,4] c=F32[2]":                      "c has shape [2], which does not broadcast to [2 4]",
		"gemm a=F32[2,3] b=F32[3,4] bias=F32[2]":                   "bias has shape [2], but a row of y is [4]",
		"gemm a=F32[2,3]/[1] b=F32[3,4]":                           "a has shape [2 3], but strides [1]",
		"gemm a=F32[4294967295,0] b=F32[0,4]":                      "invalid_dimensions: y has shape [4294967295 4]",
		"gemm a=F32[2147483647,2]/[4294967295,1] b=F32[2,1]":       "arithmetic_overflow: operand a",
	} {
		plan := capability.Answer(tensorRequest(t, words))
		assert.ErrorContains(t, plan.Err(), want, words)
	}
}

func TestMalformedTensorRequestsAreNamed(t *testing.T) {
	for words, want := range map[string]string{
		"rms_norm x=F32[8]":                              `"scale" is missing`,
		"rms_norm x=F32[8] scale=F32[8] skip=F32[8]":     `unknown field "skip"`,
		"rms_norm x=F32[-1] scale=F32[8]":                "x.shape: want an array",
		"rms_norm x=F32[null] scale=F32[8]":              "x.shape: want an array",
		"rms_norm x=F32[1,1,1,1,1,1,1,1,1] scale=F32[1]": "at most 8",
		"rms_norm x=float[8] scale=F32[8]":               "x.type: want the name of a type",
		"rms_norm x=F32[8] scale=F32[8] epsilon=1e99":    "epsilon: want a number",
		"rms_norm x=F32[8] scale=F32[8] axis=null":       "axis: want a 32-bit integer",
		`matmul a=F32[8] b=F32[8] activation="tanh"`:     "one of relu, gelu",
	} {
		var request capability.Request
		assert.ErrorContains(t, json.Unmarshal([]byte(tensorJSON(words)), &request), want, words)
	}
}

func TestCUDAUsesTheLibraryOnlyIfItWasFound(t *testing.T) {
	request, target := tensorRequest(t, "matmul a=F16[64,512] b=F16[512,256]"), namedTarget(t, "cuda-sm90")
	device := capability.AnswerFor(request, target).Device
	require.Len(t, device.Launches, 1)
	assert.Contains(t, device.Launches[0].Kernel, "cublaslt<value=F16,output=F16,batches=1,m=64,n=256,k=512,")
	assert.Equal(t, uint64(32<<20), device.WorkspaceBytes)
	assert.False(t, device.BatchInvariant)

	target.Features = nil
	assert.Equal(t, "gemm_tiles<value=F16>", capability.AnswerFor(request, target).Device.Launches[0].Kernel)
}

// drawTensorRequest is mostly valid, with extents of any size.
func drawTensorRequest(random *rand.Rand) capability.Request {
	extent := func() uint32 {
		if random.IntN(8) == 0 {
			return []uint32{0, 65535, 65537, math.MaxInt32, math.MaxUint32, random.Uint32() >> random.IntN(32)}[random.IntN(6)]
		}
		return []uint32{1, 2, 3, 8, 100, 4096}[random.IntN(6)]
	}
	elementType := []ggml.Type{ggml.F32, ggml.F16, ggml.BF16}[random.IntN(3)]
	tensor := func(mayShrink int, shape ...uint32) routing.Tensor {
		for axis := range mayShrink {
			shape[axis] = []uint32{1, shape[axis]}[random.IntN(2)]
		}
		return routing.Tensor{Type: elementType, Shape: routing.NewDims(shape...)}
	}
	p, q, m, n, k := extent(), extent(), extent(), extent(), extent()
	if random.IntN(3) == 0 {
		request := capability.NewTensorRequest(capability.SkipLayerNorm)
		norm := &request.Invocation.Norm
		norm.X, norm.Skip, norm.Scale, norm.Sum = tensor(0, p, m, k), tensor(3, p, m, k), tensor(0, k), true
		return request
	}
	request := capability.NewTensorRequest(capability.MatMul)
	gemm := &request.Invocation.Gemm
	gemm.A, gemm.B, request.Options.BatchInvariant = tensor(2, p, q, m, k), tensor(2, p, q, k, n), random.IntN(4) == 0
	for _, operand := range []*routing.Tensor{&gemm.A, &gemm.B} {
		if random.IntN(3) == 0 {
			operand.Strides = routing.NewDims(extent(), extent(), extent(), extent())
		}
	}
	if random.IntN(2) == 0 {
		gemm.C, gemm.Activation = tensor(2, m, n), routing.GELU
	}
	return request
}

func FuzzTensorPlanner(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(seed)
	}
	targets := capability.Targets()
	f.Fuzz(func(t *testing.T, seed uint64) {
		random, executable := rand.New(rand.NewPCG(seed, 0)), 0
		for range 500 {
			request, target := drawTensorRequest(random), targets[random.IntN(len(targets))]
			if random.IntN(4) == 0 {
				target.Limits.BufferBytes, target.Limits.MemoryBytes = 1<<56, 1<<56
			}
			if plan := capability.Answer(request); plan.Dispatches > 0 && checkTargeted(t, request, &target) {
				executable++
			}
		}
		assert.Greater(t, executable, 100)
	})
}
