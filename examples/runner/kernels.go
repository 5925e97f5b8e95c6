package main

import (
	_ "embed"
	"fmt"
	"math"
	"strings"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/routing"
)

//go:embed kernels.cu
var kernelSource string

const (
	// rowThreads divides every width, as it does a block of weights.
	rowThreads = 32
	// team threads share one position in attention. No GPU has narrower SIMD groups.
	team = 8
)

// kernels are the runner's own, for one count of tokens.
type kernels struct{ rotary, attend, choose, route, activate, combine *ggmlcap.Kernel }

func (m *model) compile(tokens uint32) kernels {
	const reads, writes = ggmlcap.Reads, ggmlcap.Writes
	threads := uint32(256) // which any Metal pipeline allows
	if m.device.Target().Backend == routing.CUDA {
		threads = 512
	}
	teams := threads / team / ((m.headSize + 127) / 128) // fewer for large heads, so that their sums fit shared memory
	var source strings.Builder
	fmt.Fprintf(&source, "#define ROTATE_HALVES %t\n#define SCORE_SCALE %.9ef\n", m.rotateHalves, 1/math.Sqrt(float64(m.headSize)))
	for _, size := range []struct {
		name  string
		value uint32
	}{
		{"WIDTH", m.width}, {"HIDDEN", m.hidden}, {"HEADS", m.heads}, {"KV_HEADS", m.kvHeads}, {"HEAD_SIZE", m.headSize},
		{"CONTEXT", m.context}, {"EXPERTS", max(m.experts, 1)}, {"TOP_K", m.topK}, {"VOCABULARY", m.vocabulary},
		{"THREADS", threads}, {"TEAM", team}, {"TEAMS", teams}, {"ROW_THREADS", rowThreads},
	} {
		fmt.Fprintf(&source, "#define %s %du\n", size.name, size.value)
	}
	host := hostKernels{&m.sizes, int(tokens)}
	one := func(name string, twin func([][]byte), columns, rows, lanes, sharedFloats uint32, access ...ggmlcap.Access) *ggmlcap.Kernel {
		return must(m.device.Compile(ggmlcap.KernelSpec{
			Source: source.String() + kernelSource, Name: name, Host: twin, Buffers: access,
			Grid: [3]uint32{columns, rows}, Threads: [3]uint32{lanes}, SharedBytes: (sharedFloats*4 + 15) &^ 15,
		}))
	}

	compiled := kernels{
		rotary: one("rotary", host.rotary, m.heads+m.kvHeads, tokens, m.headSize/2, 0, reads, reads, writes, reads, reads, writes, writes),
		attend: one("attend", host.attend, m.heads, tokens, teams*team, teams*(m.headSize+2), reads, reads, reads, reads, writes),
		choose: one("choose", host.choose, 1, 1, threads, 2*threads, reads, writes),
	}
	if m.experts > 0 {
		compiled.route = one("route", host.route, 1, tokens, m.experts, m.topK, reads, writes, writes)
		compiled.activate = one("activate", host.activate, m.hidden/rowThreads, tokens*m.topK, rowThreads, 0, writes, reads)
		compiled.combine = one("combine", host.combine, m.width/rowThreads, tokens, rowThreads, 0, reads, reads, writes)
	}
	return compiled
}
