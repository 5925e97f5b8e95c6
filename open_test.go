package ggmlcap_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/routing"
)

func TestCascadeSaysWhatItSkipped(t *testing.T) {
	device := testdevice.Device{}.Open(t)
	assert.False(t, device.Info().Simulated)
	chosen := device.Target().Backend
	assert.Contains(t, device.Choice(), "using "+chosen)
	for _, backend := range []routing.Backend{routing.Metal, routing.CUDA} {
		if backend == chosen {
			break
		}
		_, err := ggmlcap.Open(ggmlcap.Config{Backend: backend})
		require.ErrorIs(t, err, ggmlcap.ErrUnavailable, "a named backend never falls back")
		assert.Contains(t, device.Choice(), "skipped "+err.Error())
	}
}

func TestAnAbsentGPUSaysWhatIsMissing(t *testing.T) {
	_, err := ggmlcap.Open(ggmlcap.Config{Backend: routing.CUDA, CUDADevice: 999})
	require.ErrorIs(t, err, ggmlcap.ErrUnavailable)
	assert.Regexp(t, `NVIDIA driver \(install |there is no GPU 999`, err.Error())
}

func TestTargetGrantsNothing(t *testing.T) {
	own := cpuDevice.Open(t).Target()
	wanted := own.Clone()
	wanted.Name, wanted.Features, wanted.Cores = "mine", nil, own.Cores+1
	wanted.Limits.BufferBytes, wanted.Limits.MemoryBytes, wanted.Limits.Threads = 1<<20, 2*own.Limits.MemoryBytes, own.Limits.Threads+1

	want := own.Clone()
	want.Name, want.Features, want.Limits.BufferBytes = "mine", nil, 1<<20
	assert.Equal(t, want, testdevice.Device{Target: &wanted}.Open(t).Target())

	wanted.Features = []routing.Feature{"warp_drive"}
	_, err := ggmlcap.Open(ggmlcap.Config{Target: &wanted})
	assert.ErrorIs(t, err, ggmlcap.ErrUnavailable)
	assert.ErrorContains(t, err, "warp_drive")
}

func TestBadConfigs(t *testing.T) {
	target := cpuDevice.Open(t).Target()
	for _, config := range []ggmlcap.Config{
		{Backend: "vulkan"}, {Threads: -1}, {Target: &routing.Target{}}, {Backend: routing.Metal, Target: &target}, {Shared: 1},
		{CUDADevice: -1}, {Backend: routing.CUDA, Shared: 1, CUDADevice: 1},
	} {
		_, err := ggmlcap.Open(config)
		assert.ErrorIs(t, err, ggmlcap.ErrInvalid, "%+v", config)
	}
}
