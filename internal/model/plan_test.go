package model_test

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/gguftest"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/internal/model"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/routing"
)

var defaults = job.Settings{Policy: routing.DefaultPolicy()}

func planOf(tb testing.TB, path string, target *routing.Target, tokens ...uint32) *model.Plan {
	tb.Helper()
	header, err := ggml.ReadHeader(tb.Context(), path)
	require.NoError(tb, err)
	plan, err := model.NewPlan(header, target, tokens, defaults)
	require.NoError(tb, err)
	return plan
}

func named(tb testing.TB, name string) *routing.Target {
	tb.Helper()
	target, err := capability.LoadTarget(name)
	require.NoError(tb, err)
	return target
}

func withExperts(count, used uint32, tensors ...gguftest.Tensor) gguftest.File {
	return gguftest.File{
		Metadata: map[string]any{"general.architecture": "llama", "llama.expert_count": count, "llama.expert_used_count": used},
		Tensors:  tensors,
	}
}

func TestShardsAreSizedTogether(t *testing.T) {
	shard := func(layer int) gguftest.File {
		return gguftest.Of(gguftest.T(fmt.Sprintf("blk.%d.attn_q.weight", layer), ggml.Q4_K, 256, 64))
	}
	for _, path := range gguftest.WriteShards(t, shard(0), shard(1)) {
		plan := planOf(t, path, nil, 1)
		assert.EqualValues(t, 18432, plan.WeightBytes)
		require.Len(t, plan.Roles, 1)
		assert.Equal(t, 2, plan.Roles[0].Tensors)
	}
}

func TestATiedEmbeddingHasTwoOpsAndCountsOnce(t *testing.T) {
	plan := planOf(t, gguftest.Of(gguftest.T("token_embd.weight", ggml.Q6_K, 256, 33)).Write(t), named(t, "metal-m4"), 1)
	assert.EqualValues(t, 6930, plan.WeightBytes)
	assert.EqualValues(t, 6930, plan.MappedBytes)
	assert.EqualValues(t, 6930+210, plan.ActiveBytesPerToken)
	require.Len(t, plan.Roles, 2)
	assert.Equal(t, capability.EmbeddingGather, plan.Roles[0].Steps[0].Entrypoint)
	assert.Equal(t, capability.DenseAuto, plan.Roles[1].Steps[0].Entrypoint)
}

func TestUnusualTensorsAreSizedAndRun(t *testing.T) {
	for _, test := range []struct {
		tensor gguftest.Tensor
		bytes  uint64
		note   string
	}{
		{gguftest.T("blk.0.ffn_down_exps.weight", ggml.MXFP4, 2880, 2, 4), 12240, ""},
		{gguftest.T("blk.0.ffn_down.weight", ggml.Q5_0, 704, 4), 1936, ""},
		{gguftest.T("blk.0.attn_k_b.weight", ggml.Q8_0, 64, 8, 3), 1632, ""},
		{gguftest.T("blk.0.ffn_gate_up_exps.weight", ggml.Q4_K, 256, 128, 4), 73728, "gate rows come first: halves of 9216 bytes, experts 18432 bytes apart"},
	} {
		path := withExperts(4, 2, test.tensor).Write(t)
		plan := planOf(t, path, nil, 1)
		assert.Equal(t, test.bytes, plan.WeightBytes)
		assert.Equal(t, test.note, plan.Roles[0].Note)
		testdevice.Each(t, func(t *testing.T, device testdevice.Device) { assertPasses(t, device.Open(t), path, 1, 33) })
	}
}

func assertPasses(t *testing.T, device *ggmlcap.Device, path string, tokens ...uint32) {
	t.Helper()
	header, err := ggml.ReadHeader(t.Context(), path)
	require.NoError(t, err)
	checker := model.Checker{
		Device: device, Path: path, Tokens: tokens, Settings: defaults,
		Done: func(*model.Checked, capability.Request, map[string]job.Source) error { return nil },
	}
	ops, err := checker.Check(t.Context(), slices.DeleteFunc(model.Uses(header), func(use model.Use) bool { return use.Kind == model.Other }))
	require.NoError(t, err)
	require.NotEmpty(t, ops)
	for _, op := range ops {
		assert.True(t, op.Passed, "%s: %s", op.Tensor, op.Failure)
	}
}

func TestTheTensorOutranksTheExpertCount(t *testing.T) {
	plan := planOf(t, withExperts(8, 2, gguftest.T("blk.0.ffn_up_exps.weight", ggml.Q8_0, 64, 32, 4)).Write(t), nil, 1)
	assert.Equal(t, "expert_count is 8, but the tensor holds 4 experts, 2176 bytes apart", plan.Roles[0].Note)
	assert.EqualValues(t, 2*2176, plan.ActiveBytesPerToken)
}

func TestTensorsOfUnknownRoleAreCounted(t *testing.T) {
	plan := planOf(t, gguftest.Of(gguftest.T("mystery", ggml.I64, 5, 2), gguftest.T("blk.0.ssm_conv1d.weight", ggml.F32, 4, 8)).Write(t), nil, 1)
	assert.EqualValues(t, 80+128, plan.OtherBytes)
	assert.EqualValues(t, 80+128, plan.WeightBytes)
	assert.Len(t, plan.Roles, 2)
}

func TestFallbackAndFitAreFlagged(t *testing.T) {
	path := gguftest.Of(gguftest.T("output.weight", ggml.Q8_0, 4096, 4096)).Write(t)
	target := named(t, "metal-m1")
	target.ReadBytesPerSecond = 100 * 4096 * 4352
	plan := planOf(t, path, target, 1)
	assert.True(t, plan.Fits)
	assert.InDelta(t, 100, plan.TokensPerSecond, 1e-9)

	target.Limits.MemoryBytes = 1 << 20
	plan = planOf(t, path, target, 1)
	assert.False(t, plan.Fits)
	assert.EqualValues(t, 4096*4352, plan.FallbackBytes)
	assert.Contains(t, plan.Roles[0].Steps[0].CPUFallback, "1048576")
}

func TestOnlyWantedTensorsOfAHugeFileAreHeld(t *testing.T) {
	path := gguftest.Of(gguftest.T("blk.0.attn_q.weight", ggml.Q8_0, 64, 3), gguftest.T("hole", ggml.I8, 20<<30),
		gguftest.T("blk.1.attn_q.weight", ggml.Q8_0, 64, 3)).Write(t)
	testdevice.Each(t, func(t *testing.T, opener testdevice.Device) {
		device := opener.Open(t)
		assertPasses(t, device, path, 1)
		loadAll(t, device, path)
		assert.LessOrEqual(t, device.Usage().Weights, uint64(4*os.Getpagesize()))
	})
}

// loadAll loads each tensor that a product reads once, as a runner does.
func loadAll(t *testing.T, device *ggmlcap.Device, path string) ([]model.Use, map[string]*ggmlcap.Weights) {
	t.Helper()
	file, err := ggml.Open(path)
	require.NoError(t, err)
	uses := slices.DeleteFunc(model.Uses(file.Header), func(use model.Use) bool { return use.Kind == model.Other })
	loaded := map[string]*ggmlcap.Weights{}
	for _, use := range uses {
		if loaded[use.Tensor.Name] == nil {
			blocks, err := file.Blocks(use.Tensor.Name)
			require.NoError(t, err)
			loaded[use.Tensor.Name], err = device.Load(blocks)
			require.NoError(t, err)
		}
	}
	require.NoError(t, file.Close())
	return uses, loaded
}

func TestTheEngineAllocatesWhatWasPlanned(t *testing.T) {
	const path = "../../testdata/golden/tiny-moe.gguf"
	testdevice.Each(t, func(t *testing.T, opener testdevice.Device) {
		device := opener.Open(t)
		opener.RunNoGroups(t)
		plan := planOf(t, path, new(device.Target()), 1, 40)
		uses, loaded := loadAll(t, device, path)
		stream, err := device.NewStream()
		require.NoError(t, err)
		var decodeDispatches, activations uint64
		require.NoError(t, stream.Observe(func(routing.Dispatch) { decodeDispatches++ }))
		for _, tokens := range plan.Tokens {
			for _, use := range uses {
				activations = max(activations, runOnce(t, device, stream, use.Request(tokens, defaults), loaded[use.Tensor.Name]))
			}
			require.NoError(t, stream.Observe(nil))
		}
		usage := device.Usage()
		assert.Equal(t, plan.MappedBytes+plan.RepackedBytes, usage.Weights)
		assert.Equal(t, plan.ScratchBytes, usage.Scratch)
		assert.Equal(t, plan.WorkspaceBytes, usage.Workspace)
		assert.Equal(t, plan.ActivationBytes, activations)
		assert.Equal(t, plan.DispatchesPerToken, decodeDispatches)
	})
}

// runOnce returns the bytes of the buffers that the op needed.
func runOnce(t *testing.T, device *ggmlcap.Device, stream *ggmlcap.Stream, request capability.Request, weights *ggmlcap.Weights) uint64 {
	t.Helper()
	operands, before := ggmlcap.Operands{W: weights}, device.Usage().Buffers
	sizes := device.Plan(request).Device.Program.Operands
	for _, operand := range []routing.Operand{routing.X, routing.IDs, routing.Y} {
		if sizes[operand] > 0 {
			var err error
			operands.Buffers[operand], err = ggmlcap.Upload(device, slices.Repeat([]uint32{0, 1}, int(sizes[operand]))[:sizes[operand]/4])
			require.NoError(t, err)
		}
	}
	require.NoError(t, stream.Run(request, &operands))
	require.NoError(t, stream.Wait(t.Context()))
	return device.Usage().Buffers - before
}

// hugeModel is sparse: over 400 GB in 1,002 tensors, with a vocabulary and merges of 150,000 each.
func hugeModel(tb testing.TB) string {
	tb.Helper()
	file := withExperts(256, 8, gguftest.T("token_embd.weight", ggml.Q4_K, 7168, 150_000), gguftest.T("output.weight", ggml.Q6_K, 7168, 150_000))
	words := make([]string, 150_000)
	for i := range words {
		words[i] = fmt.Sprint("word", i)
	}
	file.Metadata["tokenizer.ggml.tokens"], file.Metadata["tokenizer.ggml.merges"] = words, words
	for layer := range 100 {
		add := func(role string, shape ...uint64) {
			file.Tensors = append(file.Tensors, gguftest.T(fmt.Sprintf("blk.%d.%s.weight", layer, role), ggml.Q4_K, shape...))
		}
		for _, role := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"} {
			add(role, 7168, 2048)
		}
		add("ffn_gate_exps", 7168, 1280, 256)
		add("ffn_up_exps", 7168, 1280, 256)
		add("ffn_down_exps", 1280, 7168, 256)
	}
	return file.Write(tb)
}

func TestAHugeModelIsPlannedInLittleMemory(t *testing.T) {
	path := hugeModel(t)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	plan := planOf(t, path, named(t, "metal-m4"), 1, 8, 512)
	runtime.ReadMemStats(&after)
	assert.Greater(t, plan.WeightBytes, uint64(400e9))
	assert.Len(t, plan.Roles, 12)
	assert.False(t, plan.Fits)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(20<<20))
}

func BenchmarkPlanOfAHugeModel(b *testing.B) {
	path, target := hugeModel(b), named(b, "cuda-sm90")
	b.ReportAllocs()
	for b.Loop() {
		planOf(b, path, target, 1, 8, 512)
	}
}
