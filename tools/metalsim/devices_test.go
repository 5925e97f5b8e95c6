package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

func TestProfiles(t *testing.T) {
	const apple7 = 1007
	type facts struct {
		name                                  string
		claimsApple7, residencySets, matrices bool
	}
	for device, want := range map[simtest.Device]facts{
		simtest.M1:          {"Apple M1 (simulated)", true, false, true},
		simtest.M4:          {"Apple M4 (simulated)", true, true, true},
		simtest.M5:          {"Apple M5 (simulated)", true, true, true},
		simtest.Intel:       {"Intel(R) Iris(TM) Plus Graphics (simulated)", false, false, false},
		simtest.Paravirtual: {"Apple Paravirtual device (simulated)", false, false, true},
	} {
		t.Run(string(device), func(t *testing.T) {
			h := newHost(t, simtest.Config{Device: device})
			pipeline, _ := h.compile(readSource(t, "tiled_product.metal"))
			got := facts{
				name:         h.readText(h.send(h.device, "name"), h.selector("UTF8String")),
				claimsApple7: byte(h.send(h.device, "supportsFamily:", apple7)) != 0,
				matrices:     pipeline != 0,
			}
			if descriptor := h.own(h.send(h.class("MTLResidencySetDescriptor"), "new")); descriptor != 0 {
				got.residencySets = h.own(h.send(h.device, "newResidencySetWithDescriptor:error:", descriptor, 0)) != 0
				if !got.residencySets {
					h.requireViolation("the validation layer aborts")
				}
			}
			require.Equal(t, want, got)
		})
	}
}

func TestInjectedFailures(t *testing.T) {
	h := newHost(t, simtest.Config{})
	h.Inject(simtest.Failure{Site: simtest.Buffer, After: 1, Times: 2})
	var made []bool
	for range 4 {
		made = append(made, h.own(h.send(h.device, "newBufferWithLength:options:", 4, 0)) != 0)
	}
	require.Equal(t, []bool{true, false, false, true}, made)

	h.Inject(simtest.Failure{Site: simtest.Library, Source: "simdgroup_load"})
	_, reason := h.compile(readSource(t, "tiled_product.metal"))
	require.Contains(t, reason, "injected")

	const errorTimeout = 2
	h.Inject(simtest.Failure{Site: simtest.Timeout})
	f := newFill(h)
	f.launch(one, one)
	require.Equal(t, failed, f.finish())
	require.EqualValues(t, errorTimeout, h.send(h.send(f.commands, "error"), "code"))
	require.Zero(t, f.out[0])

	h.Heal()
	require.Equal(t, completed, newFill(h).finish())
}

func TestBrokenFeaturesGiveWrongAnswers(t *testing.T) {
	h := newHost(t, simtest.Config{Device: simtest.M5, Broken: []simtest.Feature{simtest.Simd, simtest.Matrices, simtest.Tensors}})
	got, want := tiledProduct(h, readSource(t, "tiled_product.metal"))
	require.NotEqual(t, want, got)
	got, want = tensorProduct(h, readSource(t, "tensor_product.metal"))
	require.NotEqual(t, want, got)

	buffer, out := newBuffer(h, make([]uint32, 32))
	source := `kernel void run(device uint* out [[buffer(0)]], uint i [[thread_index_in_threadgroup]]) { out[i] = simd_sum(1u); }`
	h.run(launch{h.pipeline(source), []uintptr{buffer}, 1, 32, 0})
	require.NotEqualValues(t, 32, out[0])
}

func TestExecutionCanBeCut(t *testing.T) {
	const source = `kernel void run(device uint* out [[buffer(0)]], uint group [[threadgroup_position_in_grid]]) { out[group] = 1; }`
	for execution, want := range map[simtest.Execution][]uint32{
		simtest.ExecuteAll: {1, 1, 1, 1}, simtest.ExecuteEnds: {1, 0, 0, 1}, simtest.ExecuteNone: {0, 0, 0, 0},
	} {
		t.Run(string(execution), func(t *testing.T) {
			h := newHost(t, simtest.Config{Execution: execution})
			buffer, out := newBuffer(h, make([]uint32, 4))
			require.Equal(t, completed, h.run(launch{h.pipeline(source), []uintptr{buffer}, 4, 1, 0}))
			require.Equal(t, want, out)
		})
	}
}
