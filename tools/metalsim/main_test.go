package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

func metalsim(t *testing.T, input string, arguments ...string) (string, error) {
	t.Helper()
	simtest.Path(t)
	command := exec.CommandContext(t.Context(), "go", append([]string{"run", "-trimpath", "."}, arguments...)...)
	command.Stdin = strings.NewReader(input)
	output, err := command.CombinedOutput()
	return string(output), err
}

func TestCommandWritesTheLibrary(t *testing.T) {
	t.Setenv("CGO_ENABLED", "0")
	file := filepath.Join(t.TempDir(), "lib.so")
	output, err := metalsim(t, "", "-o", file)
	require.NoError(t, err, output)

	// The copy is whole, and knows that kernels already call into the first.
	newHost(t, simtest.Config{}).pipeline(fillSource)
	_, reason := newHostOf(t, file, simtest.Config{}).compile(fillSource)
	require.Contains(t, reason, "another copy of the stand-in")
}

func TestCommandNamesItsFailures(t *testing.T) {
	t.Setenv("CGO_ENABLED", "0")
	output, err := metalsim(t, "", "-arch", "sparc")
	require.Error(t, err)
	require.Contains(t, output, `unknown architecture "sparc"`)

	output, err = metalsim(t, "\ndouble x;", "compile")
	require.Error(t, err)
	require.Contains(t, output, "program_source:2: error: 'double' is not allowed")
}
