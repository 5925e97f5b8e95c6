// Package conformance is the one suite that every backend passes. It drives the public API, and judges by the
// float64 reference and by the plan. Each case is a parallel subtest that fails with one line.
package conformance

import (
	"maps"
	"testing"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// Depth says how much of the suite runs.
type Depth string

// The depths.
const (
	// Whole runs every type through every entry point and route.
	Whole Depth = "whole"
	// Sampled runs each group on a few cases, and of the grid enough to reach each schedule and each decoder.
	Sampled Depth = "sampled"
	// Sanitizer runs the ragged cases that reach each schedule, each of its parameters and each decoder, a few
	// short and long rows, relays and bad ids.
	Sanitizer Depth = "sanitizer"
)

// Config says what to test.
type Config struct {
	// Device must name its backend.
	Device ggmlcap.Config
	Depth  Depth
	// Testdata is the path of the repository's testdata folder.
	Testdata string
	// Seed chooses the data, the sample and the requests of the property test.
	Seed uint64
	// WholeHuge runs the huge cases whole even without a GPU.
	WholeHuge bool
	// EdgeGroupsOnly, if the device can do that, has it run only the first and last groups of each launch
	// until the test ends.
	EdgeGroupsOnly func(t *testing.T)
}

type suite struct {
	Config
	device  *ggmlcap.Device
	target  routing.Target
	untuned *ggmlcap.Device // as the configuration gave it
}

// Run runs the suite as subtests of t.
func Run(t *testing.T, config Config) {
	t.Helper()
	s := &suite{Config: config, device: open(t, config.Device)}
	s.target, s.untuned = s.device.Target(), s.device
	if s.target.Backend == routing.CUDA {
		s.target = alwaysTiled(s.target)
		s.Device.Target = &s.target
		s.device = open(t, s.Device)
	}
	t.Logf("%s, as %s, at depth %s", s.device.Choice(), s.target.Name, s.Depth)

	if s.Depth != Sanitizer {
		// These count bytes and allocations, or take most of the device, so they run alone and first.
		t.Run("Accounting", s.accounting)
		t.Run("SteadyState", s.steadyState)
		t.Run("Huge", s.huge)
		parallel(t, "Golden", s.golden)
		parallel(t, "Edges", s.edges)
		parallel(t, "Counts", s.counts)
		parallel(t, "Shapes", s.modelShapes)
		parallel(t, "Range", s.activationRange)
		parallel(t, "Peaks", s.activationPeaks)
		parallel(t, "EvenRows", s.evenRows)
		parallel(t, "Invariance", s.invariance)
		parallel(t, "Split", s.split)
		parallel(t, "Fallback", s.fallback)
		parallel(t, "Property", s.property)
		parallel(t, "Recording", s.recording)
		parallel(t, "Goroutines", s.goroutines)
	}
	t.Run("Tensors", s.tensors)
	parallel(t, "Grid", s.grid)
	parallel(t, "ShortRows", s.shortRows)
	parallel(t, "LongRows", s.longRows)
	parallel(t, "F32Tiles", s.f32Tiles)
	parallel(t, "FewCores", s.fewCores)
	parallel(t, "BadIDs", s.badIDs)
}

// tensors tests the ops without weights.
func (s *suite) tensors(t *testing.T) {
	if s.Depth != Sanitizer {
		t.Run("DecodeStep", s.decodeStep) // counts allocations, so it runs before the others start
		parallel(t, "ONNX", s.onnx)
		parallel(t, "NormInvariance", s.normInvariance)
		parallel(t, "GemmInvariance", s.gemmInvariance)
		parallel(t, "GemmProperty", s.gemmProperty)
	}
	parallel(t, "Norms", s.norms)
	parallel(t, "Gemms", s.gemms)
}

func parallel(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

// must ends the test with the error as its one line.
func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func closeAtEnd(t *testing.T, resource interface{ Close() error }) {
	t.Helper()
	t.Cleanup(func() {
		if err := resource.Close(); err != nil {
			t.Errorf("closing %T: %v", resource, err)
		}
	})
}

func open(t *testing.T, config ggmlcap.Config) *ggmlcap.Device {
	t.Helper()
	device, err := ggmlcap.Open(config)
	must(t, err)
	closeAtEnd(t, device)
	return device
}

// alwaysTiled lets small cases reach CUDA's tiles, which its planner keeps for large products.
func alwaysTiled(target routing.Target) routing.Target {
	tuned := map[string]uint32{}
	maps.Copy(tuned, target.Tuned)
	tuned[cudaplan.SmallProductKnob.Name] = 1
	target.Tuned = tuned
	return target
}

// withBufferLimit returns the configuration of the same device with smaller buffers.
func (s *suite) withBufferLimit(bytes uint64) ggmlcap.Config {
	config, target := s.Device, s.target.Clone()
	target.Limits.BufferBytes = bytes
	config.Target = &target
	return config
}

// onGPU reports whether the device is fast enough for products of a real model's size and beyond.
func (s *suite) onGPU() bool { return s.target.Backend != routing.CPU && !s.device.Info().Simulated }

// types returns all of the types at full depth, and otherwise the first.
func (s *suite) types(types ...ggml.Type) []ggml.Type {
	if s.Depth == Whole {
		return types
	}
	return types[:1]
}

// runAll verifies each case in a subtest of its own.
func (s *suite) runAll(t *testing.T, device *ggmlcap.Device, cases []testCase) {
	t.Helper()
	for _, c := range cases {
		parallel(t, c.name, func(t *testing.T) { s.newTrial(t, device, c.request).verify() })
	}
}

// testCase is a request, under a name that -run can select.
type testCase struct {
	name    string
	request capability.Request
}
