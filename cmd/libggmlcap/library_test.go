//go:build cgo

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// installation is the library, built and installed as a user would.
type installation struct {
	testing.TB
	prefix string
}

func install(tb testing.TB) installation {
	tb.Helper()
	for _, tool := range []string{"make", "cc", "pkg-config"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") == "" {
			tb.Skipf("needs %s", tool)
		}
	}
	installed := installation{tb, tb.TempDir()}
	installed.run("make", "PREFIX="+installed.prefix)
	return installed
}

func (i installation) run(name string, args ...string) string {
	i.Helper()
	command := exec.Command(name, args...)
	command.Env = append(os.Environ(), "PKG_CONFIG_PATH="+filepath.Join(i.prefix, "lib", "pkgconfig"))
	output, err := command.CombinedOutput()
	require.NoError(i, err, "%s %v: %s", name, args, output)
	return strings.TrimSpace(string(output))
}

// compile links a C program with what pkg-config says, and returns its path.
func (i installation) compile(source string) string {
	i.Helper()
	program := filepath.Join(i.TempDir(), "program")
	args := []string{"-std=gnu23", "-O1", "-Wall", "-Wextra", "-Werror", source, "-o", program, "-Wl,-rpath," + filepath.Join(i.prefix, "lib")}
	args = append(args, strings.Fields(i.run("pkg-config", "--static", "--cflags", "--libs", "ggmlcap"))...)
	i.run("cc", append(args, "-lm")...)
	return program
}

func TestLibrary(t *testing.T) {
	installed := install(t)
	installed.run("cc", "-fsyntax-only", "-std=c99", "-pedantic", "-Werror", "ggmlcap.h")
	exercise := func() {
		installed.run(installed.compile("testdata/api_test.c"), "../../testdata/golden/blocks.gguf", filepath.Join(t.TempDir(), "receipt.json"))
		// The rows of a random table are nearly orthogonal, so each is nearest to itself.
		assert.Equal(t, "token 7 is nearest to 7\ntoken 42 is nearest to 42",
			installed.run(installed.compile("../../examples/c/project.c"), "../../testdata/golden/tiny-dense.gguf"))
	}
	exercise()

	// With the shared library gone, the linker takes the static one.
	shared := map[string]string{"darwin": "libggmlcap.dylib", "linux": "libggmlcap.so"}[runtime.GOOS]
	require.NoError(t, os.Remove(filepath.Join(installed.prefix, "lib", shared)))
	exercise()
}

// BenchmarkCall is a whole call from C: the crossing, the handles, and the engine's checks and recording.
func BenchmarkCall(b *testing.B) {
	installed := install(b)
	nanoseconds, err := strconv.ParseFloat(installed.run(installed.compile("testdata/overhead.c")), 64)
	require.NoError(b, err)
	b.ReportMetric(nanoseconds, "ns/op")
}
