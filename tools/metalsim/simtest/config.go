package simtest

import (
	"cmp"
	"fmt"
	"strings"
)

// Device is a Mac that the stand-in can play.
type Device string

// The devices.
const (
	M1          Device = "m1"          // macOS 14: no residency sets, no setMathMode:
	M4          Device = "m4"          // macOS 15; the default
	M5          Device = "m5"          // macOS 26: language 4.0 and tensors
	Intel       Device = "intel"       // macOS 13: simdgroups of 16, no simdgroup_matrix
	Paravirtual Device = "paravirtual" // a hosted runner: claims Apple5, yet runs matrices
)

// Execution says which threadgroups run.
type Execution string

// The choices of Execution. Calls are validated under all of them.
const (
	ExecuteAll  Execution = "all"  // the default
	ExecuteEnds Execution = "ends" // the first and the last along each axis of the grid
	ExecuteNone Execution = "none"
)

// Feature is a part of the GPU that can be made to give wrong answers.
type Feature string

// The features.
const (
	Simd     Feature = "simd"
	Matrices Feature = "matrices"
	Tensors  Feature = "tensors"
)

// Config sets the stand-in up. The zero value is a healthy M4.
type Config struct {
	Device    Device
	Execution Execution
	// Checked compiles later sources with ASan and UBSan, finds races and hazards, and counts loads.
	Checked bool
	// Reversed runs lanes, simdgroups and threadgroups from the last to the first.
	Reversed bool
	// MaxBufferLength and MaxPipelineThreads replace the device's limits, unless they are 0.
	MaxBufferLength    uint64
	MaxPipelineThreads int
	Broken             []Feature
}

// String spells the configuration as the variable METALSIM takes it.
func (c Config) String() string {
	var list strings.Builder
	fmt.Fprintf(&list, "device=%s,execute=%s,max-buffer-length=%d,max-pipeline-threads=%d",
		cmp.Or(c.Device, M4), cmp.Or(c.Execution, ExecuteAll), c.MaxBufferLength, c.MaxPipelineThreads)
	for _, option := range []struct {
		name string
		on   bool
	}{{"checked", c.Checked}, {"reversed", c.Reversed}} {
		if option.on {
			list.WriteString("," + option.name)
		}
	}
	for _, feature := range c.Broken {
		list.WriteString(",broken=" + string(feature))
	}
	return list.String()
}

// Site is a call that can be made to fail.
type Site string

// The sites. Each returns nil, with an NSError where the call has one.
const (
	DefaultDevice Site = "default-device" // MTLCreateSystemDefaultDevice
	AllDevices    Site = "all-devices"    // MTLCopyAllDevices, which returns an empty array
	Queue         Site = "queue"
	Buffer        Site = "buffer" // of any kind
	NoCopyBuffer  Site = "no-copy-buffer"
	Library       Site = "library"
	Pipeline      Site = "pipeline"
	ResidencySet  Site = "residency-set"
	CommandBuffer Site = "command-buffer"
	Encoder       Site = "encoder"
	Timeout       Site = "timeout"       // a command buffer ends with MTLCommandBufferErrorTimeout
	OutOfMemory   Site = "out-of-memory" // likewise, with MTLCommandBufferErrorOutOfMemory
)

// Failure makes calls fail.
type Failure struct {
	Site Site
	// Source limits a Library or Pipeline failure to sources that contain this text.
	Source string
	// After is the number of calls that pass first. Times is the number that then fail, and 0 is all.
	After, Times int64
}
