package scrutiny

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const repository = "../../.."

// conformanceCases names the tests that must notice each mutation.
var conformanceCases = []string{
	".", "-count=1", "-failfast", "-backend=metal", "-sim-checked", "-metal-concurrent", "-grid=whole",
	"-run=TestConformance/metal/Golden/Q8_0/dense_auto/m(1|11)$",
}

func goTest(t *testing.T, environment []string, arguments ...string) (output string, err error) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", append([]string{"test"}, arguments...)...)
	command.Dir, command.Env = repository, append(os.Environ(), environment...)
	text, err := command.CombinedOutput()
	return string(text), err
}

// overlay returns the flag that makes the go command see a file with its first match replaced.
func overlay(t *testing.T, file, pattern, replacement string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join(repository, file))
	require.NoError(t, err)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	expression := regexp.MustCompile(pattern)
	match := expression.FindSubmatchIndex(text)
	require.NotNil(t, match, "%s no longer has %s: choose a mutation like it", file, pattern)

	folder := t.TempDir()
	mutant, list := filepath.Join(folder, filepath.Base(file)), filepath.Join(folder, "overlay.json")
	mutated := slices.Concat(text[:match[0]], expression.Expand(nil, []byte(replacement), text, match), text[match[1]:])
	require.NoError(t, os.WriteFile(mutant, mutated, 0o600))
	encoded, err := json.Marshal(map[string]any{"Replace": map[string]string{path: mutant}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(list, encoded, 0o600))
	return "-overlay=" + list
}

func TestMutationsAreCaught(t *testing.T) {
	requireThorough(t)
	output, err := goTest(t, nil, append(conformanceCases, "-v")...)
	require.NoError(t, err, output)
	require.Contains(t, output, "--- PASS: TestConformance/metal/Golden/Q8_0/dense_auto/m11")

	for _, mutation := range []struct{ name, file, pattern, replacement, report string }{
		{"threadgroup barrier", "msl/tile.h", `threadgroup_barrier\(.*\);`, "", "race: write of shared after a read"},
		{"encoder barrier", "metal/encoder.go", `e\.send\(\w+, selMemoryBarrierWithScope.*`, "", "hazard: read of"},
		{"swapped binding", "msl/product.h", `(?s)buffer\(0\)(.*?)buffer\(1\)`, "buffer(1)${1}buffer(0)", "out of bounds"},
		{"missing release", "metal/pipeline.go", `defer m\.release\(function\)`, "", "objects not released"},
	} {
		t.Run(mutation.name, func(t *testing.T) {
			t.Parallel()
			output, err := goTest(t, nil, append([]string{overlay(t, mutation.file, mutation.pattern, mutation.replacement)}, conformanceCases...)...)
			require.Error(t, err, output)
			require.Contains(t, output, mutation.report)
		})
	}
}
