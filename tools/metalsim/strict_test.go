package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/tools/txtar"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

const languageWithBfloat = 3<<16 | 1

func wrapSnippet(snippet string) string {
	if strings.HasPrefix(snippet, "kernel ") {
		return snippet
	}
	declarations, body, found := strings.Cut(snippet, "---\n")
	if !found {
		declarations, body = "", snippet
	}
	return declarations + "kernel void run(device float* d [[buffer(0)]], constant float* c [[buffer(1)]], " +
		"threadgroup float* t [[threadgroup(0)]]) {\n" + body + "}\n"
}

func TestInvalidSourcesAreRefused(t *testing.T) {
	archive, err := txtar.ParseFile("testdata/invalid.txtar")
	require.NoError(t, err)
	newHost(t, simtest.Config{}).pipeline(wrapSnippet(""))
	for _, file := range archive.Files {
		t.Run(file.Name, func(t *testing.T) {
			h := newHost(t, simtest.Config{})
			h.language = languageWithBfloat
			message, snippet, _ := strings.Cut(string(file.Data), "\n")
			pipeline, reason := h.compile(wrapSnippet(snippet))
			require.Zero(t, pipeline)
			require.Contains(t, reason, message)
		})
	}
}

func TestValidSourceRuns(t *testing.T) {
	h := newHost(t, simtest.Config{Checked: true})
	source := readSource(t, "valid.metal")
	_, reason := h.compile(source)
	require.Contains(t, reason, "'bfloat' needs language version 3.1")

	h.language = languageWithBfloat
	pipeline := h.pipeline(source)
	require.EqualValues(t, 64, h.send(pipeline, "maxTotalThreadsPerThreadgroup"))
	buffer, values := newBuffer(h, []float32{1, 5, 0, 0, 0, 0, 0, 0})
	h.run(launch{pipeline, []uintptr{buffer}, 1, 1, 0})
	require.Equal(t, []float32{1, 5, 0, 8, 4, 3, -20, 19}, values)
}

func TestDiagnosticsNameTheSourceLine(t *testing.T) {
	h := newHost(t, simtest.Config{})
	for _, fault := range []string{"float* p;", "long long n;", "unknown();"} {
		_, reason := h.compile("#line 40 \"tile.h\"\nvoid helper() {\n\n" + fault + "\n}")
		require.Contains(t, reason, "tile.h:42:")
	}
}
