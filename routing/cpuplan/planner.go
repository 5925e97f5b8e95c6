// Package cpuplan plans launches for the CPU. A launch is a grid of tasks, dealt in equal shares to
// Threads[0] workers, each with its own piece of the workspace.
package cpuplan

import (
	"math"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Each feature is a set of instructions with kernels of its own.
const (
	AVX512 routing.Feature = "avx512_vnni" // AVX-512 F, BW, DQ and VL, with VNNI
	AVX2   routing.Feature = "avx2"        // with FMA and F16C
	NEON   routing.Feature = "neon_sdot"
)

// Generic names the portable kernels, which need no feature.
const Generic routing.Feature = "generic"

// MaxThreads is the most workers that a launch can have.
const MaxThreads = 1024

// Planner is the CPU's routing.Planner.
type Planner struct{}

// NewTarget describes a CPU.
func NewTarget(name string, threads uint32, memoryBytes uint64, features ...routing.Feature) routing.Target {
	return routing.Target{
		Name:     name,
		Backend:  routing.CPU,
		Features: append([]routing.Feature{}, features...),
		Cores:    threads,
		Limits: routing.Limits{
			BufferBytes: 1 << 46, // a mapped file may be larger than memory
			MemoryBytes: memoryBytes,
			Threads:     MaxThreads,
			Grid:        [3]uint32{math.MaxUint32, math.MaxUint32, 1},
		},
	}
}

// Targets lists one machine of 8 threads and 32 GiB for each set of kernels.
func (Planner) Targets() []routing.Target {
	const threads, memory = 8, 32 << 30
	return []routing.Target{
		NewTarget("cpu-avx2", threads, memory, AVX2),
		NewTarget("cpu-avx512", threads, memory, AVX2, AVX512),
		NewTarget("cpu-neon", threads, memory, NEON),
		NewTarget("cpu-generic", threads, memory),
	}
}

// Knobs lists what can be tuned. No knob changes an output bit.
func (Planner) Knobs(*routing.Target) []routing.Knob { return []routing.Knob{blockRowsKnob} }

var blockRowsKnob = routing.Knob{Name: "block_rows", Candidates: []uint32{32, 64, 128, 256}, Tokens: 512}

// ResidentBytes is the stack's own size: weights are read where they lie.
func (Planner) ResidentBytes(_ *routing.Target, stack ggml.Stack) uint64 { return stack.Bytes() }

// Instructions returns the best set of kernels that the target can run.
func Instructions(target *routing.Target) routing.Feature {
	for _, feature := range []routing.Feature{AVX512, AVX2, NEON} {
		if target.Has(feature) {
			return feature
		}
	}
	return Generic
}

// Workers returns how many threads should share tasks that take about this many cycles in all.
func Workers(target *routing.Target, tasks uint64, cycles float64) uint32 {
	const cyclesWorthAThread = 8000
	return uint32(max(1, min(float64(min(threads(target), tasks)), cycles/cyclesWorthAThread)))
}

func threads(target *routing.Target) uint64 { return uint64(max(1, min(target.Cores, MaxThreads))) }

// Geometry returns the size of a launch of columns × rows tasks.
func Geometry(columns, rows uint64, workers uint32) routing.Geometry {
	return routing.Geometry{Grid: [3]uint32{uint32(columns), uint32(rows), 1}, Threads: [3]uint32{workers, 1, 1}}
}
