package cli_test

import (
	"encoding/json/v2"
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/receipts"
)

// record returns the path of the CPU's receipt of an expert product at 40 tokens.
func record(t *testing.T, more ...string) string {
	t.Helper()
	folder := t.TempDir()
	run(t, 0, append([]string{"check", tinyMoE, "--backend", "cpu", "--only", `0\.ffn_up`, "--tokens", "40", "--receipts", folder}, more...)...)
	return filepath.Join(folder, "blk.0.ffn_up_exps.weight-experts-40.json")
}

// edited returns the path of a changed copy.
func edited(t *testing.T, path string, change func(*receipts.Receipt)) string {
	t.Helper()
	receipt, err := receipts.Load(path)
	require.NoError(t, err)
	change(receipt)
	path = filepath.Join(t.TempDir(), "edited.json")
	require.NoError(t, receipt.Save(path))
	return path
}

func replay(t *testing.T, status int, args ...string) string {
	t.Helper()
	return run(t, status, append([]string{"replay", "--backend", "cpu", "--data", golden}, args...)...).stdout
}

func TestReceiptsReplayOnEveryDevice(t *testing.T) {
	fromCPU := record(t)
	testdevice.Each(t, func(t *testing.T, device testdevice.Device) {
		own := record(t, on(device)...)
		assert.NotContains(t, replay(t, 0, on(device, own)...), "note")
		assert.Equal(t, device.Backend != "cpu", strings.Contains(replay(t, 0, on(device, fromCPU)...), "numeric contract"))
		replay(t, 0, own)
		run(t, 0, "replay", own, "--plan-only")
	})
}

func TestAReceiptRunsUnderItsOwnTarget(t *testing.T) {
	assert.NotContains(t, replay(t, 0, record(t, "--target", "cpu-generic")), "note")
}

func TestChangingACheckedFieldExits1(t *testing.T) {
	path := record(t)
	planFields := map[string]func(*receipts.Receipt){
		"plan.route":                   func(r *receipts.Receipt) { r.Plan.Route = "expert_mv" },
		"plan.dispatches":              func(r *receipts.Receipt) { r.Plan.Dispatches++ },
		"plan.barriers":                func(r *receipts.Receipt) { r.Plan.Barriers++ },
		"plan.weight_bytes":            func(r *receipts.Receipt) { r.Plan.WeightBytes++ },
		"plan.resident_weight_bytes":   func(r *receipts.Receipt) { r.Plan.ResidentWeightBytes++ },
		"plan.weight_parts":            func(r *receipts.Receipt) { r.Plan.WeightParts++ },
		"plan.scratch_bytes":           func(r *receipts.Receipt) { r.Plan.ScratchBytes++ },
		"plan.workspace_bytes":         func(r *receipts.Receipt) { r.Plan.WorkspaceBytes++ },
		"plan.batch_invariant":         func(r *receipts.Receipt) { r.Plan.BatchInvariant = !r.Plan.BatchInvariant },
		"plan.launches.0.kernel":       func(r *receipts.Receipt) { r.Plan.Launches[0].Kernel = "other" },
		"plan.launches.1.shared_bytes": func(r *receipts.Receipt) { r.Plan.Launches[1].SharedBytes++ },
		"launches.1.grid.2":            func(r *receipts.Receipt) { r.Launches[1].Grid[2]++ },
		"launches.1.threads.0":         func(r *receipts.Receipt) { r.Launches = r.Launches[:1] },
		`now expert_mv`:                func(r *receipts.Receipt) { r.Request.Routing.ExpertMmThreshold = 64 },
		`now unsupported_layout`:       func(r *receipts.Receipt) { r.Request.Invocation.K++ },
	}
	for field, change := range planFields {
		changed := edited(t, path, change)
		assert.Contains(t, replay(t, 1, changed, "--plan-only"), " "+field)
		assert.Contains(t, replay(t, 1, changed), " "+field)
	}
	for field, change := range map[string]func(*receipts.Receipt){
		"outputs.y.sha256":          func(r *receipts.Receipt) { r.Outputs["y"] = receipts.Output{Samples: r.Outputs["y"].Samples} },
		"outputs.y.samples.3.value": func(r *receipts.Receipt) { r.Outputs["y"].Samples[3].Value *= 1.000001 },
		"outputs.y.samples.3.index": func(r *receipts.Receipt) { r.Outputs["y"].Samples[3].Index++ },
		"outputs.y.samples.0.value": func(r *receipts.Receipt) { r.Inputs["x"] = receipts.Input{Seed: 99} },
		"error.relative_l2":         func(r *receipts.Receipt) { r.Error.RelativeL2 *= 2 },
		"error.share_of_bound":      func(r *receipts.Receipt) { r.Error.ShareOfBound /= 2 },
		"us: recorded":              func(r *receipts.Receipt) { r.Microseconds = 1e-6 },
	} {
		assert.Contains(t, replay(t, 1, edited(t, path, change), "--max-slowdown", "1000"), " "+field)
	}
}

func TestOtherSoftwareIsHeldToTheContract(t *testing.T) {
	path := record(t)
	assert.Contains(t, replay(t, 0, edited(t, path, func(r *receipts.Receipt) { r.Device.KernelHash = "0" })), "the bits have not")
	shifted := func(by float32) string {
		return edited(t, path, func(r *receipts.Receipt) {
			r.Device.Name, r.Microseconds = "another", 1e-6
			r.Outputs["y"].Samples[2].Value += by
		})
	}
	assert.Contains(t, replay(t, 0, shifted(1e-4), "--max-slowdown", "1"), "time is from another device")
	assert.Contains(t, replay(t, 1, shifted(0.5)), "outputs.y.samples.2.value")
}

func TestUpdateRewritesOnlyWhatItMeasured(t *testing.T) {
	path := edited(t, record(t), func(r *receipts.Receipt) { r.Plan.Dispatches++ })
	assert.Contains(t, replay(t, 0, path, "--update", "--plan-only"), "1 updated")
	assert.Contains(t, readFile(t, path), `"stale": true`)
	assert.Contains(t, replay(t, 0, path), "stale")
	replay(t, 0, path, "--update")
	assert.NotContains(t, replay(t, 0, path), "stale")

	testdevice.Each(t, func(t *testing.T, device testdevice.Device) {
		if before := readFile(t, path); device.Backend != "cpu" {
			assert.Contains(t, replay(t, 2, on(device, path, "--update")...), "would lose")
			assert.Equal(t, before, readFile(t, path))
		}
	})
}

func TestWhatCannotBeReplayedExits2(t *testing.T) {
	path := record(t)
	withWeights := func(change func(*receipts.Input)) string {
		return edited(t, path, func(r *receipts.Receipt) {
			input := r.Inputs["w"]
			change(&input)
			r.Inputs["w"] = input
		})
	}
	for want, bad := range map[string]string{
		"holds no .json":       t.TempDir(),
		"no such file":         "absent.json",
		"not a receipt":        writeFile(t, "cut.json", readFile(t, path)[:500]),
		"it has no request":    writeFile(t, "empty.json", `{"format_version": 1}`),
		"upgrade ggmlcap":      writeFile(t, "newer.json", `{"format_version": 2, "new": true}`),
		"passes the limit":     writeFile(t, "long.json", strings.Repeat(" ", receipts.MaxFileBytes+1)),
		"is not under":         withWeights(func(input *receipts.Input) { input.File = "absent.gguf" }),
		"not within the data":  withWeights(func(input *receipts.Input) { input.File = "../golden/tiny-moe.gguf" }),
		"holds other data":     withWeights(func(input *receipts.Input) { input.Tensor = "blk.1.ffn_up_exps.weight" }),
		"input ids is missing": edited(t, path, func(r *receipts.Receipt) { delete(r.Inputs, "ids") }),
		"a receipt may ask":    edited(t, path, func(r *receipts.Receipt) { r.Request.Invocation.M = 1 << 20 }),
	} {
		printed := replay(t, 2, path, bad)
		assert.Contains(t, printed, want)
		assert.Contains(t, printed, "1 passed, 1 failed")
	}
}

func TestReportsForCI(t *testing.T) {
	path, folder := record(t), t.TempDir()
	junit, summary := filepath.Join(folder, "junit.xml"), writeFile(t, "summary.md", "earlier\n")
	changed := edited(t, path, func(r *receipts.Receipt) { r.Plan.Launches[0].Kernel = "<b>|`\n&" })
	replay(t, 2, path, changed, folder, "--plan-only", "--junit", junit, "--summary", summary)

	var suite struct {
		Tests    int      `xml:"tests,attr"`
		Failures []string `xml:"testcase>failure"`
		Errors   []string `xml:"testcase>error"`
	}
	require.NoError(t, xml.Unmarshal([]byte(readFile(t, junit)), &suite))
	assert.Equal(t, 3, suite.Tests)
	assert.Len(t, suite.Errors, 1)
	require.Len(t, suite.Failures, 1)
	assert.Contains(t, suite.Failures[0], "<b>|`\n&")
	assert.Contains(t, readFile(t, summary), "earlier\n### ggmlcap replay: 1 passed, 1 differs, 1 failed")
	assert.Contains(t, readFile(t, summary), "`plan.launches.0.kernel: recorded <b>\\|' &, now ")
}

// mutant builds the program with one change to each of some source files.
func mutant(t *testing.T, changes map[string][2]string) string {
	t.Helper()
	replaced := map[string]string{}
	for file, change := range changes {
		path, err := filepath.Abs(filepath.Join("../..", file))
		require.NoError(t, err)
		require.Contains(t, readFile(t, path), change[0], "the source has moved on: change this test to match")
		replaced[path] = writeFile(t, "mutant.go", strings.Replace(readFile(t, path), change[0], change[1], 1))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replaced})
	require.NoError(t, err)
	program := filepath.Join(t.TempDir(), "ggmlcap")
	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", writeFile(t, "overlay.json", string(overlay)), "-o", program, "../../cmd/ggmlcap")
	build.Env = append(os.Environ(), "GOARCH=") // for the host, even if this test is emulated
	output, err := build.CombinedOutput()
	require.NoError(t, err, string(output))
	return program
}

func TestChangedCodeExits1(t *testing.T) {
	program := mutant(t, map[string][2]string{
		"routing/choose.go": {"tokens > p.ExpertMmThreshold", "tokens > 2*p.ExpertMmThreshold"},
		"cpu/multiply.go":   {"sums[i] *= factor", "sums[i] *= factor * 1.0000002"},
	})
	inputs := runArgs("expert_force_mv", "w="+gaussianFile(t, 2, 8, 32), "x="+gaussianFile(t, 1, 32), "ids="+idFile(t, synth.IDs(1, 2, 2, 1), 1, 2))
	data := filepath.Dir(t.TempDir())
	plain, scaled := filepath.Join(data, "plain.json"), filepath.Join(data, "scaled.json")
	run(t, 0, append(inputs, "--backend", "cpu", "--receipt", plain)...)
	run(t, 0, append(inputs, "--backend", "cpu", "--receipt", scaled, "--in", "scale="+gaussianFile(t, 2))...)

	for _, test := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{plain}, 0, "1 passed"},
		{[]string{scaled}, 1, "outputs.y.sha256"},
		{[]string{record(t), "--plan-only"}, 1, "plan.route"},
	} {
		command := exec.CommandContext(t.Context(), program, append([]string{"replay", "--backend", "cpu"}, test.args...)...)
		output, _ := command.CombinedOutput()
		assert.Equal(t, test.status, command.ProcessState.ExitCode(), string(output))
		assert.Contains(t, string(output), test.want)
	}
}
