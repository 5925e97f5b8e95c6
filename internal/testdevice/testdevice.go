// Package testdevice runs a test on each backend, as its flags select them.
package testdevice

import (
	"cmp"
	"errors"
	"flag"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

var (
	backendFlag    = flag.String("backend", "", "test only metal, cuda or cpu, and fail if it cannot be opened")
	targetFlag     = flag.String("target", "", "plan for this named or saved target in place of the device's own")
	libraryFlag    = flag.String("metal-lib", "", "a Metal stand-in to load; off macOS one is built by default")
	concurrentFlag = flag.Bool("metal-concurrent", false, "use Metal's concurrent encoder")
	simDeviceFlag  = flag.String("sim-device", "m4", "the Mac that the default stand-in plays: m1, m4, m5, intel or paravirtual")
	checkedFlag    = flag.Bool("sim-checked", false, "run the default stand-in's kernels under its sanitizers")
	reversedFlag   = flag.Bool("sim-reversed", false, "run the default stand-in's lanes and groups from last to first")
)

// Device says how to open one backend.
type Device struct {
	ggmlcap.Config
	// Sim is nil unless the default stand-in plays Metal.
	Sim *simtest.Sim
}

func simConfig() simtest.Config {
	config := simtest.Config{Device: simtest.Device(*simDeviceFlag), Checked: *checkedFlag, Reversed: *reversedFlag}
	if config.Device == simtest.M4 || config.Device == simtest.M5 {
		config.MaxBufferLength = 32 << 30 // a large Mac's, so that the huge cases are planned
	}
	return config
}

// Each runs a subtest for each backend. Unless the flags name it, one that needs an absent GPU is skipped.
func Each(t *testing.T, test func(*testing.T, Device)) {
	t.Helper()
	named, backends := routing.Backend(*backendFlag), []routing.Backend{routing.CPU, routing.Metal, routing.CUDA}
	var target *routing.Target
	if *targetFlag != "" {
		var err error
		target, err = capability.LoadTarget(*targetFlag)
		require.NoError(t, err)
		named = cmp.Or(named, target.Backend)
	}
	if named != "" {
		require.Contains(t, backends, named, "-backend")
		backends = []routing.Backend{named}
	}
	for _, backend := range backends {
		t.Run(string(backend), func(t *testing.T) {
			device := Device{Backend: backend, Target: target, MetalConcurrent: *concurrentFlag}
			switch {
			case backend == routing.Metal && *libraryFlag != "":
				device.MetalLibrary = *libraryFlag
			case backend == routing.Metal && runtime.GOOS != "darwin":
				device.Sim = simtest.New(t, simConfig())
				device.MetalLibrary = device.Sim.Path
			case named == "" && backend != routing.CPU:
				device.skipWithoutGPU(t)
			}
			test(t, device)
		})
	}
}

func (d Device) skipWithoutGPU(t *testing.T) {
	t.Helper()
	device, err := ggmlcap.Open(d.Config)
	if errors.Is(err, ggmlcap.ErrUnavailable) {
		t.Skipf("needs a real GPU: %v", err)
	}
	require.NoError(t, err)
	require.NoError(t, device.Close())
}

// Open opens the device until the test ends.
func (d Device) Open(tb testing.TB) *ggmlcap.Device {
	tb.Helper()
	device, err := ggmlcap.Open(d.Config)
	require.NoError(tb, err)
	tb.Cleanup(func() {
		if err := device.Close(); !errors.Is(err, ggmlcap.ErrClosed) {
			require.NoError(tb, err)
		}
	})
	return device
}

// RunEdgeGroupsOnly has the stand-in run only the first and last groups along each axis, until the test ends.
func (d Device) RunEdgeGroupsOnly(t *testing.T) {
	t.Helper()
	d.execute(t, simtest.ExecuteEnds)
}

// RunNoGroups has the stand-in, if this is it, check each call but run no kernel, until the test ends.
func (d Device) RunNoGroups(tb testing.TB) {
	tb.Helper()
	d.execute(tb, simtest.ExecuteNone)
}

func (d Device) execute(tb testing.TB, execution simtest.Execution) {
	tb.Helper()
	if d.Sim != nil {
		config := simConfig()
		config.Execution = execution
		d.Sim.Configure(config)
		tb.Cleanup(func() { d.Sim.Configure(simConfig()) })
	}
}
