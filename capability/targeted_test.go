package capability_test

import (
	"bytes"
	"encoding/json/v2"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

func namedTarget(tb testing.TB, name string) *routing.Target {
	tb.Helper()
	target, err := capability.LoadTarget(name)
	require.NoError(tb, err)
	return target
}

// checkTargeted holds a targeted plan to what every one of them promises.
func checkTargeted(t *testing.T, request capability.Request, target *routing.Target) (executable bool) {
	t.Helper()
	plain, plan := capability.Answer(request), capability.AnswerFor(request, target)
	if !plain.Executable {
		require.Equal(t, plain.RejectionCode, plan.RejectionCode)
	}
	if !plan.Executable {
		require.NotEmpty(t, plan.RejectionCode)
		require.Empty(t, plan.Device.Launches)
		return false
	}
	require.Equal(t, plain.Route, plan.Route)
	require.Len(t, plan.Device.Launches, int(plan.Dispatches))
	require.Less(t, plan.Barriers, plan.Dispatches)
	program := plan.Device.Program
	for _, launch := range program.Launches {
		require.NotContains(t, append(launch.Grid[:], launch.Threads[:]...), uint32(0), "%s for %+v", launch.Kernel, request)
		for _, binding := range launch.Bindings {
			if operand := binding.Operand; operand > routing.W2 && operand != routing.Faults {
				require.Less(t, binding.Offset, program.Operands[operand], "%v of %s for %+v", operand, launch.Kernel, request)
			}
			require.False(t, binding.Writes && !binding.Operand.IsWritten(), "%s writes %v", launch.Kernel, binding.Operand)
		}
	}
	return true
}

func TestTargetsOnlyNarrowTheAnswer(t *testing.T) {
	requests, _ := oracleRequests(t)
	for _, target := range capability.Targets() {
		t.Run(target.Name, func(t *testing.T) {
			require.NoError(t, capability.ValidateTarget(&target))
			executable := 0
			for _, request := range requests {
				if checkTargeted(t, request, &target) {
					executable++
				}
			}
			assert.Greater(t, executable, 1500)
		})
	}
}

func TestPlace(t *testing.T) {
	target := namedTarget(t, "metal-m1")
	target.Limits.BufferBytes, target.Limits.MemoryBytes = 100_000, 500_000
	place := func(matrices, rows uint32) (spans [][2]uint32) {
		stack, err := ggml.NewStack(ggml.Q4_K, matrices, rows, 256) // 144 bytes a row
		require.NoError(t, err)
		placement, err := capability.Place(stack, target)
		if err != nil {
			return nil
		}
		assert.Equal(t, stack.Bytes(), placement.Bytes)
		for _, part := range placement.Parts {
			spans = append(spans, [2]uint32{part.FirstMatrix*rows + part.FirstRow, part.Matrices * part.Rows})
		}
		return spans
	}
	assert.Equal(t, [][2]uint32{{0, 694}}, place(1, 694))
	assert.Equal(t, [][2]uint32{{0, 512}, {512, 183}}, place(1, 695))
	assert.Equal(t, [][2]uint32{{0, 600}, {600, 600}, {1200, 300}}, place(5, 300))
	assert.Nil(t, place(2, 695), "one expert is past a buffer")
	assert.Nil(t, place(1, 3473), "the parts are past the memory")
}

func TestWeightsThatCannotFitFallBack(t *testing.T) {
	gpu, cpu := namedTarget(t, "metal-intel"), namedTarget(t, "cpu-avx2")
	request := capability.NewRequest(capability.Invocation{Entrypoint: capability.DenseAuto, M: 1, N: 262144, K: 8192}, ggml.Q8_0)
	refused := capability.AnswerFor(request, gpu)
	assert.Equal(t, routing.UnsupportedLayout, refused.RejectionCode)
	assert.Contains(t, refused.Device.CPUFallback, "2281701376 bytes")

	plan := capability.AnswerWithFallback(request, gpu, cpu)
	require.NoError(t, plan.Err())
	assert.Equal(t, request, plan.Request)
	assert.Equal(t, "cpu-avx2", plan.Device.Target)
	assert.Equal(t, refused.Device.CPUFallback, plan.Device.CPUFallback)
	assert.True(t, plan.Device.Program.Product.Options.Exact)

	request.Invocation.M, request.Workload = 2048, capability.Prompt
	assert.Contains(t, capability.AnswerWithFallback(request, gpu, cpu).Diagnostic, "operand y", "the CPU cannot help an output past a buffer")
}

func TestLaunchesPastALimitAreRefused(t *testing.T) {
	request := capability.NewRequest(capability.Invocation{Entrypoint: capability.DenseAuto, M: 64, N: 4096, K: 4096}, ggml.Q4_K)
	target := namedTarget(t, "cpu-avx2")
	target.Limits.Threads = 1
	assert.Contains(t, capability.AnswerFor(request, target).Diagnostic, "threads a group, but cpu-avx2 allows 1")
	target = namedTarget(t, "cpu-avx2")
	target.Limits.Grid[0] = 1
	assert.Contains(t, capability.AnswerFor(request, target).Diagnostic, "groups along x")
	assert.Contains(t, capability.AnswerFor(request, &routing.Target{}).Diagnostic, "backend")
}

func TestTargetedPlanSurvivesJSON(t *testing.T) {
	request := capability.NewRequest(capability.Invocation{Entrypoint: capability.DenseAuto, M: 9, N: 64, K: 256}, ggml.Q4_K)
	want := capability.AnswerFor(request, namedTarget(t, "cpu-neon"))
	text, err := json.Marshal(want)
	require.NoError(t, err)
	assert.Contains(t, string(text), `,"target":"cpu-neon","launches":[{"kernel":`)
	var got capability.Plan
	require.NoError(t, json.Unmarshal(text, &got))
	want.Device.Program = capability.Program{}
	assert.Equal(t, want, got)
}

func TestSavedTargets(t *testing.T) {
	want := namedTarget(t, "cpu-avx2")
	want.Tuned = map[string]uint32{"block_rows": 64}
	text, err := capability.MarshalTarget(want)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "tuned.json")
	require.NoError(t, os.WriteFile(path, append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...), 0o600))
	assert.Equal(t, want, namedTarget(t, path))

	for _, c := range []struct{ from, to, want string }{
		{`"format_version": 1`, `"format_version": 2, "new": 0`, "format_version is 2"},
		{`"cores"`, `"corez"`, "corez"},
		{`"cores": 8`, `"cores": 0`, "cores must be"},
		{`"backend": "cpu"`, `"backend": "vulkan"`, "vulkan"},
		{`"block_rows": 64`, `"block_rows": 65`, "block_rows is 65"},
		{`"name"`, strings.Repeat(" ", 1<<20) + `"name"`, "limit of 1048576 bytes"},
	} {
		require.Contains(t, string(text), c.from)
		_, err := capability.ReadTarget(strings.NewReader(strings.Replace(string(text), c.from, c.to, 1)))
		assert.ErrorContains(t, err, c.want)
	}
	_, err = capability.LoadTarget("metal-m9")
	assert.ErrorContains(t, err, "metal-m1")
}

func TestAbsentTargetsAndStacksAreErrors(t *testing.T) {
	stack := ggml.Stack{Type: ggml.Q8_0, Rows: 1, Cols: 32, Matrices: 1}
	for _, target := range []*routing.Target{nil, {}} {
		assert.Error(t, capability.ValidateTarget(target))
		assert.Empty(t, capability.Knobs(target))
		_, err := capability.Place(stack, target)
		assert.ErrorAs(t, err, new(*routing.Refusal))
	}
	_, err := capability.Place(ggml.Stack{Type: 4}, &capability.Targets()[0])
	assert.ErrorAs(t, err, new(*routing.Refusal))
	_, err = capability.MarshalTarget(nil)
	assert.Error(t, err)
	assert.Zero(t, new(capability.Plan).Operand(routing.OperandCount))
	assert.Equal(t, "operand 200", routing.Operand(200).String())
}

func FuzzQuery(f *testing.F) {
	for _, c := range oracleCases(f)[:40] {
		f.Add([]byte(c.Request))
	}
	for _, c := range readLines[malformedCase](f, "../testdata/oracle/malformed.jsonl") {
		f.Add([]byte(c.Text))
	}
	const tensor = `{"type":"F16","shape":[4,4]}`
	f.Add([]byte(`{"schema_version":1,"invocation":{"entrypoint":"rms_norm","x":` + tensor + `,"scale":` + tensor + `,"axis":0}}`))
	f.Add([]byte(`{"schema_version":1,"invocation":{"entrypoint":"gemm","a":` + tensor + `,"b":` + tensor + `,"alpha":0.5}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		streamErr := capability.Query(bytes.NewReader(text), io.Discard, nil)
		if streamErr != nil {
			require.ErrorAs(t, streamErr, new(*capability.RequestError))
		}
		var request, again capability.Request
		if json.Unmarshal(text, &request) != nil {
			return
		}
		require.NoError(t, streamErr)
		written, err := json.Marshal(request)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(written, &again))
		require.Equal(t, request, again)
	})
}

func FuzzPlanner(f *testing.F) {
	for i := range uint8(33) {
		f.Add(i, 7*i, i, uint32(1)<<i, uint32(4096), uint32(i), uint32(8), uint32(2), uint64(i), uint16(i)*1999, 40-i, uint16(8))
	}
	targets, entrypoints, types := capability.Targets(), capability.WeightEntrypoints(), ggml.WeightTypes()
	f.Fuzz(func(t *testing.T, entrypoint, targetIndex, typeIndex uint8, m, n, blocks, matrices, topK uint32, padding uint64,
		switches uint16, bufferBits uint8, cores uint16,
	) {
		weights := types[int(typeIndex)%len(types)]
		stack := ggml.Stack{Type: weights, Rows: n, Cols: blocks * weights.BlockValues(), Matrices: matrices}
		stack.Stride = stack.MatrixBytes() + padding
		invocation := capability.Invoke(entrypoints[int(entrypoint)%len(entrypoints)], stack, m)
		invocation.TopK, invocation.HeadDim = topK, 32*topK
		invocation.RowBytes, invocation.BatchBytes = 4*uint64(stack.Cols)+32*padding, 4*uint64(stack.Cols)*uint64(topK)

		request := capability.NewRequest(invocation, weights)
		policy, options, simd := &request.Routing, &request.Options, false
		for bit, field := range []*bool{
			&request.Invocation.Strided, &request.Invocation.Slotted, &options.Bias, &options.ExpertScale, &options.Exact,
			&options.BatchInvariant, &policy.DenseDecodeMvn, &policy.DenseDecodeMvExt, &policy.DenseQ6kMvNr2, &policy.DenseQ8_0MvNr2,
			&policy.AllowDenseLargeTileMm, &policy.ExpertQ6kMvNr2, &policy.ExpertQ8_0MvNr2, &simd,
		} {
			*field = switches>>bit&1 != 0
		}
		if simd {
			policy.DenseTensorMm, policy.ExpertTensorMm = routing.ForceSimd, routing.ForceSimd
		}
		target := targets[int(targetIndex)%len(targets)]
		target.Limits.BufferBytes, target.Limits.MemoryBytes, target.Cores = 1<<(bufferBits%57), 1<<min(bufferBits%57+4, 56), uint32(cores)
		checkTargeted(t, request, &target)
	})
}
