package routing

import (
	"maps"
	"slices"
)

// Backend names an executor.
type Backend string

// The backends, in the order of the cascade.
const (
	Metal Backend = "metal"
	CUDA  Backend = "cuda"
	CPU   Backend = "cpu"
)

// Feature is an ability that a device has shown. Each backend's planner names its own.
type Feature string

// Target is all that a planner knows of a device.
type Target struct {
	Name     string    `json:"name"`
	Backend  Backend   `json:"backend"`
	Limits   Limits    `json:"limits"`
	Features []Feature `json:"features"`
	// Cores counts what runs groups side by side: multiprocessors, GPU cores or CPU threads.
	Cores uint32 `json:"cores"`
	// ReadBytesPerSecond is the memory bandwidth, or 0 if it is not known.
	ReadBytesPerSecond uint64 `json:"read_bytes_per_second,omitzero"`
	// Tuned holds the measured value of each Knob that was tuned.
	Tuned map[string]uint32 `json:"tuned,omitempty"`
}

// Limits are checked by the planner, so that a driver never has to refuse.
type Limits struct {
	BufferBytes uint64    `json:"buffer_bytes"`
	MemoryBytes uint64    `json:"memory_bytes"`
	Threads     uint32    `json:"threads"`
	SharedBytes uint32    `json:"shared_bytes"`
	Grid        [3]uint32 `json:"grid"`
}

// Clone returns a copy that shares nothing with t.
func (t *Target) Clone() Target {
	clone := *t
	clone.Features, clone.Tuned = slices.Clone(t.Features), maps.Clone(t.Tuned)
	return clone
}

// Has reports whether the target has the feature.
func (t *Target) Has(feature Feature) bool { return slices.Contains(t.Features, feature) }

// CheckDispatch refuses a launch that is past the target's limits.
func (t *Target) CheckDispatch(dispatch Dispatch) *Refusal {
	tooLarge := func(what string, need uint64, limit uint32) *Refusal {
		return Refuse(InvalidDimensions, "%s needs %d %s, but %s allows %d: use a smaller shape or another route",
			dispatch.Kernel, need, what, t.Name, limit)
	}
	limits := &t.Limits
	for axis, groups := range dispatch.Grid {
		if groups > limits.Grid[axis] {
			return tooLarge("groups along "+"xyz"[axis:axis+1], uint64(groups), limits.Grid[axis])
		}
	}
	threads := SaturatingMul(uint64(dispatch.Threads[0])*uint64(dispatch.Threads[1]), uint64(dispatch.Threads[2]))
	if threads > uint64(limits.Threads) {
		return tooLarge("threads a group", threads, limits.Threads)
	}
	if dispatch.SharedBytes > limits.SharedBytes {
		return tooLarge("shared bytes", uint64(dispatch.SharedBytes), limits.SharedBytes)
	}
	return nil
}

// Knob is a kernel choice that can be measured on a device and saved in its target.
type Knob struct {
	Name       string
	Candidates []uint32
	// Tokens is the token count of a dense product whose speed depends on the choice.
	Tokens uint32
}

// Choice returns the tuned value of a knob, or 0 if the planner's own rule should decide.
func (t *Target) Choice(knob Knob) uint32 {
	if value := t.Tuned[knob.Name]; slices.Contains(knob.Candidates, value) {
		return value
	}
	return 0
}
