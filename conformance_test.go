package ggmlcap_test

import (
	"cmp"
	"errors"
	"flag"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/internal/conformance"
	"github.com/ggmlcap/ggmlcap/routing"
)

var (
	backendFlag    = flag.String("backend", "", "test only metal, cuda or cpu, and fail if it cannot be opened")
	targetFlag     = flag.String("target", "", "plan for this named or saved target in place of the device's own")
	metalLibFlag   = flag.String("metal-lib", "", "a Metal stand-in to load; on Linux one is built by default")
	concurrentFlag = flag.Bool("metal-concurrent", false, "use Metal's concurrent encoder")
	gridFlag       = flag.String("grid", "", "whole, sampled or sanitizer; by default whole, but sampled on the Metal stand-in")
	seedFlag       = flag.Uint64("seed", 1, "chooses the data, the sample and the drawn requests")
)

func TestConformance(t *testing.T) {
	depth := conformance.Depth(*gridFlag)
	require.Contains(t, []conformance.Depth{"", conformance.Whole, conformance.Sampled, conformance.Sanitizer}, depth, "-grid")
	eachBackend(t, func(t *testing.T, config ggmlcap.Config) { //nolint:thelper // a test
		suite := conformance.Config{Device: config, Depth: cmp.Or(depth, conformance.Whole), Testdata: "testdata", Seed: *seedFlag}
		if config.MetalLibrary != "" {
			suite.Depth = cmp.Or(depth, conformance.Sampled)
		}
		conformance.Run(t, suite)
	})
}

// eachBackend runs a subtest for each backend that the flags select.
func eachBackend(t *testing.T, test func(*testing.T, ggmlcap.Config)) {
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
		require.True(t, slices.Contains(backends, named), "-backend is %q", named)
		backends = []routing.Backend{named}
	}
	for _, backend := range backends {
		t.Run(string(backend), func(t *testing.T) {
			config := ggmlcap.Config{Backend: backend, Target: target, MetalConcurrent: *concurrentFlag}
			if backend == routing.Metal {
				config.MetalLibrary = *metalLibFlag
			}
			if named == "" && (backend == routing.CUDA || backend == routing.Metal && runtime.GOOS != "") {
				skipWithoutGPU(t, config)
			}
			test(t, config)
		})
	}
}

func skipWithoutGPU(t *testing.T, config ggmlcap.Config) {
	t.Helper()
	device, err := ggmlcap.Open(config)
	if errors.Is(err, ggmlcap.ErrUnavailable) {
		t.Skipf("needs a real GPU: %v", err)
	}
	require.NoError(t, err)
	require.NoError(t, device.Close())
}
