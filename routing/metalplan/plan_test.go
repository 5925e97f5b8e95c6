package metalplan_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/metalplan"
)

func namedTarget(t *testing.T, name string) *routing.Target {
	t.Helper()
	target, err := capability.LoadTarget(name)
	require.NoError(t, err)
	return target
}

func newRequest(entrypoint capability.Entrypoint, weights ggml.Type, matrices, rows, cols, tokens uint32) capability.Request {
	stack := ggml.Stack{Type: weights, Matrices: matrices, Rows: rows, Cols: cols}
	stack.Stride = stack.MatrixBytes()
	return capability.NewRequest(capability.Invoke(entrypoint, stack, tokens), weights)
}

func TestEachPolicyFieldChangesTheLaunches(t *testing.T) {
	const dense, expert = capability.DenseAuto, capability.ExpertAutoAllocated
	target := namedTarget(t, "metal-m5")
	for field, c := range map[string]struct {
		entrypoint capability.Entrypoint
		weights    ggml.Type
		tokens     uint32
		change     func(*routing.Policy)
	}{
		"dense_decode_mvn":          {dense, ggml.Q6_K, 4, func(p *routing.Policy) { p.DenseDecodeMvn = false }},
		"dense_decode_mv_ext":       {dense, ggml.Q4_K, 4, func(p *routing.Policy) { p.DenseDecodeMvExt = true }},
		"dense_q6k_mv_nr2":          {dense, ggml.Q6_K, 1, func(p *routing.Policy) { p.DenseQ6kMvNr2 = false }},
		"dense_q8_0_mv_nr2":         {dense, ggml.Q8_0, 1, func(p *routing.Policy) { p.DenseQ8_0MvNr2 = false }},
		"dense_q8_0_mv_nr2 batched": {capability.DenseBatchedMv, ggml.Q8_0, 4, func(p *routing.Policy) { p.DenseQ8_0MvNr2 = false }},
		"dense_tensor_mm":           {dense, ggml.Q4_K, 512, func(p *routing.Policy) { p.DenseTensorMm = routing.ForceSimd }},
		"dense_tensor_mm gate/up":   {capability.DenseGateUpSiluPair, ggml.Q4_K, 512, func(p *routing.Policy) { p.DenseTensorMm = routing.ForceSimd }},
		"allow_dense_large_tile_mm": {dense, ggml.Q4_K, 512, func(p *routing.Policy) { p.AllowDenseLargeTileMm = false }},
		"expert_mm_threshold":       {expert, ggml.Q4_K, 16, func(p *routing.Policy) { p.ExpertMmThreshold = 15 }},
		"expert_q6k_mv_nr2":         {expert, ggml.Q6_K, 1, func(p *routing.Policy) { p.ExpertQ6kMvNr2 = false }},
		"expert_q8_0_mv_nr2":        {expert, ggml.Q8_0, 1, func(p *routing.Policy) { p.ExpertQ8_0MvNr2 = true }},
		"expert_tensor_mm":          {expert, ggml.Q4_K, 512, func(p *routing.Policy) { p.ExpertTensorMm = routing.ForceSimd }},
	} {
		request := newRequest(c.entrypoint, c.weights, 8, 4096, 4096, c.tokens)
		usual := capability.AnswerFor(request, target)
		c.change(&request.Routing)
		changed := capability.AnswerFor(request, target)
		require.True(t, usual.Executable && changed.Executable, field)
		assert.NotEqual(t, usual.Device.Launches, changed.Device.Launches, field)
	}
}

func TestLongProductsAreCutForTheWatchdog(t *testing.T) {
	const rows, cols, tokens = 28672, 8192, 8192
	for _, name := range []string{"metal-m1", "metal-m5", "metal-intel"} {
		plan := capability.AnswerFor(newRequest(capability.DenseAuto, ggml.Q4_K, 1, rows, cols, tokens), namedTarget(t, name))
		require.NoError(t, plan.Err())
		var total uint64
		for _, launch := range plan.Device.Program.Launches {
			assert.LessOrEqual(t, launch.Work, uint64(metalplan.MaxWork), name)
			total += launch.Work
		}
		assert.GreaterOrEqual(t, total, uint64(rows*cols*tokens), name)
		assert.LessOrEqual(t, uint64(plan.Dispatches), 2*total/metalplan.MaxWork+1, "%s cuts finer than it must", name)
	}
}

func TestExpertGridsGrowWithTheRowsAndNotWithTheExperts(t *testing.T) {
	const experts, tokens, topK = 512, 8192, 10
	request := newRequest(capability.ExpertPooled, ggml.Q4_K, experts, 64, 256, tokens)
	request.Invocation.TopK = topK
	launches := capability.AnswerFor(request, namedTarget(t, "metal-m5")).Device.Launches
	require.Len(t, launches, 4)
	assert.LessOrEqual(t, launches[3].Grid[0], uint32(tokens*topK/32+experts))
}

func TestSizesPastTheKernelsCountersAreRefused(t *testing.T) {
	target := namedTarget(t, "metal-m4")
	target.Limits.BufferBytes, target.Limits.MemoryBytes = 1<<50, 1<<55
	for _, request := range []capability.Request{
		newRequest(capability.DenseAuto, ggml.Q8_0, 1, 1<<31, 32, 1),
		newRequest(capability.DenseAuto, ggml.Q8_0, 1, 1, 1<<31, 1),
		newRequest(capability.DenseBatchedMm, ggml.Q8_0, 1<<16, 1, 32, 1<<15),
		newRequest(capability.DenseAuto, ggml.Q8_0, 1, 1<<20, 1<<20, 1<<20), // too many launches
	} {
		assert.Equal(t, routing.InvalidDimensions, capability.AnswerFor(request, target).RejectionCode, fmt.Sprint(request.Invocation))
	}
}
