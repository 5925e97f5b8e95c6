// Package cpu runs planned launches on the host's own cores.
package cpu

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"

	"github.com/klauspost/cpuid/v2"
	"github.com/pbnjay/memory"

	"github.com/ggmlcap/ggmlcap/cpu/internal/kernel"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/internal/pool"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
)

// Config holds the choices for Open.
type Config struct {
	// Threads is the most threads that work on one launch. Zero means GOMAXPROCS.
	Threads int
}

type device struct {
	threads int
	pool    *pool.Pool
	sets    []*kernel.Set
}

// Open starts the workers, which sleep until there is work.
func Open(config Config) (backend.Device, error) {
	threads := cmp.Or(config.Threads, min(runtime.GOMAXPROCS(0), cpuplan.MaxThreads))
	if threads < 1 || threads > cpuplan.MaxThreads {
		return nil, fmt.Errorf("%w: the CPU takes 1 to %d threads, not %d", backend.ErrUnavailable, cpuplan.MaxThreads, threads)
	}
	return &device{threads: threads, pool: pool.New(threads), sets: kernel.Available()}, nil
}

func (d *device) Info() backend.Info {
	return backend.Info{
		Name:       cmp.Or(strings.TrimSpace(cpuid.CPU.BrandName), runtime.GOARCH),
		Driver:     runtime.GOOS + "/" + runtime.GOARCH,
		Compiler:   runtime.Version(),
		KernelHash: kernel.Hash(),
	}
}

func (d *device) Target() routing.Target {
	var features []routing.Feature
	for _, set := range d.sets[1:] {
		features = append(features, set.Instructions)
	}
	return cpuplan.NewTarget(d.Info().Name, uint32(d.threads), memory.TotalMemory(), features...)
}

// kernels returns the set that a plan names.
func (d *device) kernels(instructions routing.Feature) (*kernel.Set, error) {
	for _, set := range d.sets {
		if set.Instructions == instructions {
			return set, nil
		}
	}
	return nil, fmt.Errorf("%w: the plan is for %s, which this CPU or this build lacks", backend.ErrUnavailable, instructions)
}

func (d *device) Prepare(launch *routing.Launch) (backend.Prepared, error) {
	var (
		ready = &prepared{geometry: launch.Geometry, bindings: launch.Bindings}
		err   error
	)
	switch arguments := launch.Arguments.(type) {
	case *cpuplan.Layout:
		ready.program, ready.kernel, err = d.prepareProduct(launch.Kernel.Name, arguments)
	case *cpuplan.NormLayout:
		ready.program, ready.kernel, err = d.prepareNorm(arguments)
	case *cpuplan.GemmLayout:
		ready.program, ready.kernel, err = d.prepareGemm(launch.Kernel.Name, arguments)
	default:
		err = fmt.Errorf("%w: the CPU has no kernel %s", backend.ErrCompile, launch.Kernel)
	}
	if err != nil {
		return nil, err
	}
	return ready, nil
}

func (d *device) NewStream() (backend.Stream, error) { return &stream{job: d.pool.NewJob()}, nil }

func (d *device) Close() error {
	d.pool.Close()
	return nil
}
