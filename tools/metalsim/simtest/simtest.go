// Package simtest gives tests the Metal stand-in, and its controls.
//
//	sim := simtest.New(t, simtest.Config{Device: simtest.M1, Checked: true})
//	device, err := metal.Open(metal.Config{Library: sim.Path})
//
// The controls belong to the whole process, so tests that use them must not run in parallel.
package simtest

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"strings"
	"testing"
)

// Sim is the stand-in, for the length of one test.
type Sim struct {
	// Path is the library to load in place of libobjc, Foundation, CoreGraphics and Metal.
	Path string

	tb         testing.TB
	library    *library
	liveBefore map[string]int
}

// current is the configuration of the innermost test. Outside all tests, a broken rule aborts.
var current string

// New configures the stand-in. When the test ends, it fails on any violation that it has not taken
// and on any object that it has left alive, and the configuration of an enclosing test returns.
func New(tb testing.TB, config Config) *Sim {
	tb.Helper()
	loaded := mustLoad(tb)
	sim := &Sim{Path: loaded.path, tb: tb, library: loaded}
	sim.liveBefore = sim.LiveObjects()
	sim.Counters()
	enclosing := current
	sim.Configure(config)
	tb.Cleanup(func() {
		tb.Helper()
		violations := sim.Violations()
		for _, violation := range violations[:min(len(violations), 10)] {
			tb.Errorf("Metal rule broken: %s", violation)
		}
		if leaked := sim.LiveObjects(); len(leaked) > 0 {
			tb.Errorf("Metal objects not released: %v", leaked)
		}
		sim.Heal()
		current = enclosing
		loaded.configure(current)
	})
	return sim
}

// Configure replaces the configuration. No Metal call may be in progress.
func (s *Sim) Configure(config Config) {
	current = config.String() + ",collect"
	s.library.configure(current)
}

// Inject adds a failure.
func (s *Sim) Inject(failure Failure) {
	s.library.inject(string(failure.Site), failure.Source, failure.After, cmp.Or(failure.Times, math.MaxInt64))
}

// Heal removes all injected failures.
func (s *Sim) Heal() { s.library.heal() }

// Violations takes the rules that the host or a kernel has broken since the last call.
func (s *Sim) Violations() []string {
	return strings.FieldsFunc(s.library.takeViolations(), func(r rune) bool { return r == '\n' })
}

// LiveObjects counts, by class, the objects and pools that are alive beyond those that New found.
func (s *Sim) LiveObjects() map[string]int {
	var live map[string]int
	s.decode(s.library.liveObjects(), &live)
	for class, count := range s.liveBefore {
		live[class] -= count
	}
	maps.DeleteFunc(live, func(_ string, count int) bool { return count <= 0 })
	return live
}

// Counters are what the stand-in has seen.
type Counters struct {
	Libraries      int // compiled
	CommandBuffers int // committed
	Dispatches     int // encoded
	Barriers       int // encoded
	Threadgroups   int // run
	SharedBuffers  int // made with no copy
	ResidencySets  int // made
}

// Counters takes the counts since New or the last call.
func (s *Sim) Counters() Counters {
	var counters Counters
	s.decode(s.library.takeCounters(), &counters)
	return counters
}

// Loads finds contents in a live buffer, and takes the number of times that threads of checked
// kernels have loaded each of those bytes since the last call.
func (s *Sim) Loads(contents []byte) []uint32 {
	s.tb.Helper()
	counts := make([]uint32, len(contents))
	if !s.library.takeLoads(contents, uint64(len(contents)), counts) {
		s.tb.Fatal("no buffer that a checked kernel has used holds these bytes")
	}
	return counts
}

func (s *Sim) decode(report string, into any) {
	if err := json.Unmarshal([]byte(report), into); err != nil {
		s.tb.Fatalf("%v: %s", err, report)
	}
}
