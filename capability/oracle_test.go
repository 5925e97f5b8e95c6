package capability_test

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

type oracleCase struct {
	Request          jsontext.Value            `json:"request"`
	Want             map[string]jsontext.Value `json:"want"`
	Lifted           string                    `json:"lifted"`
	LiftedExecutable bool                      `json:"lifted_executable"`
}

type malformedCase struct {
	Text string `json:"text"`
	Why  string `json:"why"`
}

func readLines[T any](tb testing.TB, path string) []T {
	tb.Helper()
	data, err := os.ReadFile(path)
	require.NoError(tb, err)
	var source io.Reader = bytes.NewReader(data)
	if strings.HasSuffix(path, ".gz") {
		source, err = gzip.NewReader(source)
		require.NoError(tb, err)
	}
	var values []T
	for lines := bufio.NewScanner(source); lines.Scan(); {
		var value T
		require.NoError(tb, json.Unmarshal(lines.Bytes(), &value))
		values = append(values, value)
	}
	return values
}

func oracleCases(tb testing.TB) []oracleCase {
	tb.Helper()
	return readLines[oracleCase](tb, "../testdata/oracle/cases.jsonl.gz")
}

func oracleRequests(tb testing.TB) (requests []capability.Request, stream []byte) {
	tb.Helper()
	for _, c := range oracleCases(tb) {
		var request capability.Request
		require.NoError(tb, json.Unmarshal(c.Request, &request))
		requests = append(requests, request)
		stream = append(append(stream, c.Request...), '\n')
	}
	return requests, stream
}

func TestOracleCases(t *testing.T) {
	_, stream := oracleRequests(t)
	var output bytes.Buffer
	require.NoError(t, capability.Query(bytes.NewReader(stream), &output, nil))
	answers := bytes.Split(bytes.TrimSpace(output.Bytes()), []byte{'\n'})
	require.Len(t, answers, 4000)

	whole := 0
	for i, c := range oracleCases(t) {
		var got map[string]jsontext.Value
		require.NoError(t, json.Unmarshal(answers[i], &got))
		require.Equal(t, string(c.Request), string(got["request"]), "the echo")
		require.Greater(t, len(got["diagnostic"]), len(`""`))
		if c.Lifted != "" {
			require.Equal(t, c.LiftedExecutable, got["executable"].Kind() == jsontext.KindTrue, "%s", answers[i])
			continue
		}
		delete(got, "request")
		delete(got, "diagnostic")
		require.Equal(t, c.Want, got, "%s", answers[i])
		whole++
	}
	assert.Equal(t, 3427, whole)
}

// The oracle does not call the byte helpers, whose errors are slow to make, so they are held to its answers here.
func TestByteHelpersAgreeWithTheOracle(t *testing.T) {
	requests, _ := oracleRequests(t)
	for _, request := range requests {
		shape, plan := &request.Invocation, capability.Answer(request)
		span, err := ggml.MatrixBytes(request.Type, shape.N, shape.K)
		if shape.Batch > 0 {
			span, err = ggml.BatchedBytes(request.Type, shape.Batch, shape.N, shape.K)
		} else if shape.Experts > 0 {
			span, err = ggml.ExpertBytes(request.Type, shape.Experts, shape.N, shape.K, shape.ExpertStrideBytes)
		}
		if plan.Executable {
			require.NoError(t, err)
			require.Equal(t, plan.MinimumWeightBufferBytes, span)
		} else if plan.RejectionCode == routing.UnsupportedType {
			require.ErrorIs(t, err, ggml.ErrType)
		}
	}
}

func TestLiftedRoutes(t *testing.T) {
	experts := ggml.Stack{Type: ggml.MXFP4, Rows: 2, Cols: 2880, Matrices: 32, Stride: 3060}
	topFour := capability.Invoke(capability.ExpertAutoAllocated, experts, 33)
	topFour.TopK = 4
	dense := func(m, k uint32) capability.Invocation {
		return capability.Invocation{Entrypoint: capability.DenseAuto, M: m, N: 8, K: k}
	}
	for _, c := range []struct {
		invocation capability.Invocation
		weights    ggml.Type
		want       routing.Route
	}{
		{dense(8, 256), ggml.Q4_K, routing.DenseWidthMn},
		{dense(9, 256), ggml.IQ4_XS, routing.DenseMmDeviceSelected},
		{dense(9, 31), ggml.F32, routing.DenseMv},
		{topFour, ggml.MXFP4, routing.ExpertMmDeviceSelected},
		{capability.Invocation{Entrypoint: capability.EmbeddingGather, M: 1, N: 8, K: 256}, ggml.Q6_K, routing.EmbeddingGather},
	} {
		plan := capability.Answer(capability.NewRequest(c.invocation, c.weights))
		assert.Equal(t, c.want, plan.Route, plan.Diagnostic)
	}
}

func TestOptionsMustFitTheEntrypoint(t *testing.T) {
	table := ggml.Stack{Type: ggml.Q8_0, Rows: 4, Cols: 32, Matrices: 1}
	gather := capability.NewRequest(capability.Invoke(capability.EmbeddingGather, table, 1), table.Type)
	gather.Options.Bias = true
	assert.Equal(t, routing.InvalidOperationContract, capability.Answer(gather).RejectionCode)

	dense := capability.NewRequest(capability.Invoke(capability.DenseAuto, table, 1), table.Type)
	dense.Options.Bias = true
	assert.True(t, capability.Answer(dense).Executable)
	dense.Options.ExpertScale = true
	assert.Equal(t, routing.InvalidOperationContract, capability.Answer(dense).RejectionCode)
}

// Each case is refused, and is then mended just as its diagnostic says.
func TestDiagnosticsSayWhatToChange(t *testing.T) {
	type request = capability.Request
	stack := ggml.Stack{Type: ggml.Q4_K, Rows: 3, Cols: 512, Matrices: 4, Stride: 864}
	for advice, c := range map[string]struct {
		entrypoint  capability.Entrypoint
		spoil, mend func(*request)
	}{
		"Q4_K needs K to be a multiple of 256": {
			capability.DenseAuto, func(r *request) { r.Invocation.K = 704 }, func(r *request) { r.Invocation.K = 768 },
		},
		`use "continuous_width"`: {
			capability.DenseAuto, func(r *request) { r.Invocation.M, r.Workload = 8, "" }, func(r *request) { r.Workload = "continuous_width" },
		},
		"set it to 1": {capability.DenseAuto, func(r *request) { r.SchemaVersion = 7 }, func(r *request) { r.SchemaVersion = 1 }},
		"make it at least 864": {
			capability.ExpertPooled,
			func(r *request) { r.Invocation.ExpertStrideBytes = 863 }, func(r *request) { r.Invocation.ExpertStrideBytes = 864 },
		},
		"multiples of 32, and at least 2048": {
			capability.DenseBatchedMm,
			func(r *request) { r.Invocation.Strided = true }, func(r *request) { r.Invocation.RowBytes, r.Invocation.BatchBytes = 2048, 2080 },
		},
		"at most 8 tokens: use dense_batched_mm": {
			capability.DenseBatchedMv, func(*request) {}, func(r *request) { r.Invocation.Entrypoint = "dense_batched_mm" },
		},
		"a multiple of 32 that divides K": {capability.DensePerm021Bf16, func(*request) {}, func(r *request) { r.Invocation.HeadDim = 32 }},
	} {
		request := capability.NewRequest(capability.Invoke(c.entrypoint, stack, 9), stack.Type)
		c.spoil(&request)
		assert.Contains(t, capability.Answer(request).Diagnostic, advice)
		c.mend(&request)
		assert.True(t, capability.Answer(request).Executable, advice)
	}
}

func BenchmarkAnswer(b *testing.B) {
	all, _ := oracleRequests(b)
	groups := map[string][]capability.Request{"all": all}
	for _, request := range all {
		name := cmp.Or(string(capability.Answer(request).RejectionCode), "executable")
		groups[name] = append(groups[name], request)
	}
	norm, gemm := capability.NewTensorRequest(capability.RMSNorm), capability.NewTensorRequest(capability.MatMul)
	square := routing.Tensor{Shape: routing.NewDims(4096, 4096)}
	norm.Invocation.Norm.X, norm.Invocation.Norm.Scale = square, routing.Tensor{Shape: routing.NewDims(4096)}
	gemm.Invocation.Gemm.A, gemm.Invocation.Gemm.B = square, square
	groups["without_weights"] = []capability.Request{norm, gemm}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		b.Run(name, func(b *testing.B) {
			for i, requests := 0, groups[name]; b.Loop(); i++ {
				capability.Answer(requests[i%len(requests)])
			}
		})
	}
}

func BenchmarkQuery(b *testing.B) {
	requests, stream := oracleRequests(b)
	for b.Loop() {
		require.NoError(b, capability.Query(bytes.NewReader(stream), io.Discard, nil))
	}
	b.ReportMetric(float64(b.N*len(requests))/b.Elapsed().Seconds(), "requests/s")
}
