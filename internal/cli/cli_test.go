package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/cli"
	"github.com/ggmlcap/ggmlcap/internal/gguftest"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
)

const (
	golden  = "../../testdata/golden/"
	tinyMoE = golden + "tiny-moe.gguf"
)

type result struct {
	status         int
	stdout, stderr string
}

func pipe(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	status := cli.Run(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

// run wants the given exit status.
func run(t *testing.T, status int, args ...string) result {
	t.Helper()
	got := pipe(t, "", args...)
	require.Equal(t, status, got.status, "%v\n%s%s", args, got.stdout, got.stderr)
	return got
}

func on(device testdevice.Device, args ...string) []string {
	return append(args, "--backend", string(device.Backend), "--metal-lib", device.MetalLibrary)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	contents, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(contents)
}

func writeFile(t *testing.T, name, contents string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func TestEachCommandHasAnExampleAndCompletes(t *testing.T) {
	commands := run(t, 0, "__complete", "").stdout
	for _, name := range []string{"bench", "check", "devices", "plan", "query", "replay", "run", "schema", "tune"} {
		assert.Contains(t, commands, name+"\t")
		assert.Contains(t, run(t, 0, name, "--help").stdout, "Examples:\n  ggmlcap "+name)
	}
	assert.Contains(t, run(t, 0, "__complete", "plan", "--target", "").stdout, "metal-m4")
	assert.Contains(t, run(t, 0, "completion", "bash").stdout, "__complete")
}

func TestBadUsageExits2WithOneLine(t *testing.T) {
	page := writeFile(t, "page.gguf", "<!DOCTYPE html>")
	for want, args := range map[string][]string{
		"unknown command":     {"chek"},
		"unknown flag":        {"plan", tinyMoE, "--fast"},
		"HTML page":           {"check", page},
		"no such file":        {"plan", "absent.gguf"},
		"neither a file":      {"plan", tinyMoE, "--target", "metal-m9"},
		"--tokens has 0":      {"check", tinyMoE, "--tokens", "0"},
		"must be auto":        {"check", tinyMoE, "--backend", "vulkan"},
		"no such field":       {"plan", tinyMoE, "--routing", "dense_tensor_mm=yes"},
		"--routing fast=true": {"plan", tinyMoE, "--routing", "fast=true"},
		"no weight matrix":    {"check", tinyMoE, "--only", "norm"},
		"needs --cols":        {"query", "--type", "Q4_K", "-n", "8"},
		"no use for --top-k":  {"query", "--type", "Q4_K", "-n", "8", "-k", "256", "--top-k", "2"},
		"must be one of":      {"query", "--type", "Q4_K", "-n", "8", "-k", "256", "--entrypoint", "dense"},
		"no case is left":     {"bench", "--tokens", "77"},
		"CR alone":            {"bench", "--cases", writeFile(t, "cr.csv", "op,type,m,n,k\rmul_mat,F16,1,1,1\r")},
		"comma-separated":     {"bench", "--cases", writeFile(t, "semi.csv", "op;type;m;n;k\nmul_mat;F16;1;1;1\n")},
		`line 2: "1,024"`:     {"bench", "--cases", writeFile(t, "comma.csv", "op,type,m,n,k\nmul_mat,F16,1,\"1,024\",1\n")},
		`line 2: unknown op`:  {"bench", "--cases", writeFile(t, "typo.csv", "op,type,m,n,k\nmulmat,F16,1,1,1\n")},
		"give 1.2":            {"replay", ".", "--max-slowdown", "0.2"},
	} {
		got := run(t, 2, args...)
		assert.Contains(t, got.stderr, want)
		assert.Equal(t, 1, strings.Count(got.stderr, "\n"), got.stderr)
		assert.Empty(t, got.stdout)
	}
}

func TestANamedBackendThatIsMissingExits3(t *testing.T) {
	run(t, 3, "check", tinyMoE, "--backend", "metal", "--metal-lib", filepath.Join(t.TempDir(), "absent.so"))
}

func TestAnInterruptEndsACheck(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var output bytes.Buffer
	assert.Equal(t, 130, cli.Run(ctx, []string{"check", tinyMoE, "--backend", "cpu"}, nil, &output, &output))
	assert.NotContains(t, output.String(), "passed")
}

func TestQueryAnswersFlagsAndStreamsAlike(t *testing.T) {
	line := run(t, 0, "query", "--type", "q4__k", "-m", "9", "-n", "64", "-k", "256", "--routing", "dense_tensor_mm=force_simd").stdout
	answer := decode[struct {
		Request json.RawMessage
		Route   string
		Bytes   int `json:"minimum_total_weight_bytes"`
	}](t, line)
	assert.Equal(t, "dense_mm_simdgroup", answer.Route)
	assert.Equal(t, 64*144, answer.Bytes)
	assert.Contains(t, line, `"q4__k"`)
	assert.Equal(t, line, run(t, 0, "query", writeFile(t, "request.json", string(answer.Request))).stdout)

	cut := pipe(t, string(answer.Request)+"\r\n{}", "query")
	assert.Equal(t, result{2, line, cut.stderr}, cut)
	assert.Contains(t, cut.stderr, "request 2")
	assert.Contains(t, run(t, 0, "query", "--type", "Q4_K", "-n", "4", "-k", "704").stdout, `"unsupported_layout"`)
}

func TestMalformedRequestsExit2(t *testing.T) {
	for line := range strings.Lines(readFile(t, "../../testdata/oracle/malformed.jsonl")) {
		malformed := decode[struct{ Text, Why string }](t, line)
		assert.Equal(t, 2, pipe(t, malformed.Text, "query").status, malformed.Why)
	}
}

type checkReport struct {
	Passed bool
	Ops    []struct {
		Tensor, Kind, Route, Failure string
		Passed                       bool
	}
}

func TestCheckCoversDenseExpertAndEmbeddingTensors(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, device testdevice.Device) {
		report := decode[checkReport](t, run(t, 0, on(device, "check", tinyMoE, "--tokens", "1,33", "--only", `^[^b]|blk\.1`, "--json")...).stdout)
		kinds := map[string]int{}
		for _, op := range report.Ops {
			kinds[op.Kind]++
		}
		assert.True(t, report.Passed)
		assert.Equal(t, map[string]int{"dense": 2 * 6, "experts": 2 * 3, "gather": 2}, kinds)
	})
}

func TestCheckFindsOneBadScale(t *testing.T) {
	path := gguftest.Of(gguftest.T("a.weight", ggml.Q8_0, 256, 1000), gguftest.T("b.weight", ggml.Q8_0, 256, 1000)).Write(t)
	contents := []byte(readFile(t, path))
	copy(contents[len(contents)-34*8*501:], []byte{0x00, 0x7e}) // NaN
	require.NoError(t, os.WriteFile(path, contents, 0o600))

	report := decode[checkReport](t, run(t, 1, "check", path, "--backend", "cpu", "--tokens", "1", "--json").stdout)
	assert.True(t, report.Ops[0].Passed)
	assert.Contains(t, report.Ops[1].Failure, "column 499 is NaN")
	assert.Contains(t, run(t, 1, "check", path, "--backend", "cpu", "--tokens", "1").stdout, "FAILED")
}

func TestTensorNamesStayText(t *testing.T) {
	names := []string{"../../\x1b[2Jx\ty\n.weight", "A.weight", "a.weight"}
	var file gguftest.File
	for _, name := range names {
		file.Tensors = append(file.Tensors, gguftest.T(name, ggml.Q8_0, 32, 2))
	}
	path, folder := file.Write(t), t.TempDir()
	for _, args := range [][]string{{"plan", path}, {"check", path, "--backend", "cpu", "--tokens", "1", "--receipts", folder}} {
		assert.Contains(t, run(t, 0, args...).stdout, `../../\x1b[2Jx\ty\n.weight`)
	}
	saved, err := filepath.Glob(filepath.Join(folder, "*.json"))
	require.NoError(t, err)
	assert.Len(t, slices.CompactFunc(saved, strings.EqualFold), len(names))
}

func TestPlanIsTheSameFromShardsAndURLs(t *testing.T) {
	server := httptest.NewServer(http.FileServer(http.Dir(golden)))
	defer server.Close()
	want := run(t, 0, "plan", golden+"tiny-dense.gguf", "--target", "cuda-sm90", "--json").stdout
	assert.Contains(t, decode[map[string]any](t, want), "weight_bytes")
	for _, location := range []string{golden + "split/tiny-dense-00002-of-00003.gguf", server.URL + "/tiny-dense.gguf"} {
		got := run(t, 0, "plan", location, "--target", "cuda-sm90", "--json").stdout
		assert.JSONEq(t, want, got)
	}
}

func TestDevicesListsEachBackend(t *testing.T) {
	found := decode[[]struct {
		Backend string
		Target  struct{ Cores int }
	}](t, run(t, 0, "devices", "--json").stdout)
	require.Len(t, found, 3)
	assert.Equal(t, "cpu", found[2].Backend)
	assert.Positive(t, found[2].Target.Cores)
}

func TestRealOutputFitsItsSchema(t *testing.T) {
	folder := t.TempDir()
	target := filepath.Join(folder, "target.json")
	run(t, 0, "tune", "--backend", "cpu", "--type", "Q8_0", "--shape", "64x256", "--samples", "1", "--rotate-mib", "0", "--out", target)
	run(t, 0, "check", tinyMoE, "--target", target, "--only", `0\.ffn_up`, "--tokens", "40", "--receipts", folder)
	shape := []string{"query", "--type", "Q4_K", "-m", "64", "-n", "8", "--entrypoint", "expert_pooled", "--experts", "4", "--top-k", "2", "--bias"}
	var answers []string
	for _, more := range [][]string{{"-k", "256"}, {"-k", "100"}, {"-k", "256", "--target", "metal-m5"}, {"-k", "100", "--target", target}} {
		answers = append(answers, run(t, 0, slices.Concat(shape, more)...).stdout)
	}
	const norm = `{"schema_version":1,"invocation":{"entrypoint":"rms_norm","x":{"type":"F16","shape":[2,8]},"scale":{"type":"F32","shape":[8]}}}`
	answers = append(answers, pipe(t, norm, "query", "--target", "cuda-sm90").stdout)
	for name, documents := range map[string][]string{
		"request": {norm, string(decode[struct{ Request json.RawMessage }](t, answers[0]).Request)},
		"answer":  answers,
		"target":  {readFile(t, target)},
		"receipt": {readFile(t, filepath.Join(folder, "blk.0.ffn_up_exps.weight-experts-40.json"))},
	} {
		schema, err := decode[*jsonschema.Schema](t, run(t, 0, "schema", name).stdout).Resolve(nil)
		require.NoError(t, err, name)
		for _, document := range documents {
			instance := decode[map[string]any](t, document)
			assert.NoError(t, schema.Validate(instance), name)
			instance["extra"] = true
			assert.Error(t, schema.Validate(instance), name)
		}
	}
}
