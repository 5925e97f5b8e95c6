package main

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

// runBody runs two threadgroups of 64 threads. Both buffers have 128 floats, and threadgroup memory 64.
func runBody(h *host, body string) (status int, out []float32) {
	outBuffer, out := newBuffer(h, make([]float32, 128))
	inBuffer, _ := newBuffer(h, slices.Repeat([]float32{1}, 128))
	source := `constant float table[4] = {1, 2, 3, 4};
	float pick(thread float* values, uint i) { return values[i]; }
	float pick(constant float* values, uint i) { return values[i]; }
	kernel void run(device float* out [[buffer(0)]], device const float* in [[buffer(1)]], threadgroup float* shared [[threadgroup(0)]],
		uint id [[thread_position_in_grid]], uint i [[thread_index_in_threadgroup]]) {
#line 7 "body"
` + body + "\n}"
	return h.run(launch{h.pipeline(source), []uintptr{outBuffer, inBuffer}, 2, 64, 256}), out
}

func TestCheckedKernelFaults(t *testing.T) {
	for cause, body := range map[string]string{
		"at offset 512 of in, which has 512 read-only bytes at body:7": "out[id] = in[id + 1];",
		"write of 4 bytes out of bounds, at offset -4 of out":          "(out - 1)[id] = 0;",
		"write of 4 bytes out of bounds, at offset 0 of in":            "((device float*)in)[id] = 0;",
		"past the threadgroup memory that was set":                     "shared[i + 1] = 0;",
		"outside a thread variable":                                    "float own[4] = {in[0], in[1], in[2], in[3]}; out[id] = pick(own, i % 5);",
		"past the table":                                               "out[id] = pick(table, i % 5);",
		"index out of bounds (body:7)":                                 "out[id] = table[i % 5];",
		"index out of bounds":                                          "out[id] = float4(in[0])[i % 5];",
		"signed integer overflow":                                      "out[id] = int(id) * (1 << 25);",
		"misaligned access":                                            "if (id == 1) *(device float4*)(out + id) = 1.0f;",
		"does not fit its integer type":                                "out[id] = int(in[0] * 1e10f);",
		"race: read of shared after a write by thread 0":               "shared[i] = 1; out[id] = shared[0];",
		"race: write of shared after a read by thread":                 "out[id] = shared[(i + 1) % 64]; shared[i] = 1;",
		"race: write of out after a write by another threadgroup":      "out[i] = 1;",
		"with no barrier for that memory between":                      "shared[i] = 1; threadgroup_barrier(mem_flags::mem_device); out[id] = shared[0];",
		"race: read of shared after a write by thread 31":              "shared[i] = 1; simdgroup_barrier(mem_flags::mem_threadgroup); out[id] = shared[31];",
		"needs all lanes of a simdgroup, with the same arguments":      "simdgroup_float8x8 m; simdgroup_load(m, in + i % 2, 8);",
	} {
		t.Run(cause, func(t *testing.T) {
			h := newHost(t, simtest.Config{Checked: true})
			status, _ := runBody(h, body)
			h.requireViolation(cause)
			require.Equal(t, failed, status)
		})
	}
}

func TestOrderedAccessesPass(t *testing.T) {
	h := newHost(t, simtest.Config{Checked: true})
	_, out := runBody(h, `shared[i] = i;
		simdgroup_barrier(mem_flags::mem_threadgroup);
		if (i) out[id] = shared[i ^ 1];
		threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
		shared[63 - i] = i ? out[id - i + 64 - i] : 0.0f;
		device atomic_uint* word = (device atomic_uint*)out;
		atomic_fetch_add_explicit(word, 1u, memory_order_relaxed);
		atomic_store_explicit(word + 64, atomic_load_explicit(word, memory_order_relaxed), memory_order_relaxed);`)
	require.EqualValues(t, 128, math.Float32bits(out[0]))
}

func TestPlainKernelFaults(t *testing.T) {
	for cause, body := range map[string]string{
		"some threads returned while others wait":   "if (i == 40) return; threadgroup_barrier(mem_flags::mem_none);",
		"different threadgroup_barrier calls":       "if (i < 32) threadgroup_barrier(mem_flags::mem_none);\nelse threadgroup_barrier(mem_flags::mem_none);",
		"wait in different calls, on lines 7 and 8": "if (i % 2 == 0) out[id] = simd_sum(1.0f);\nelse out[id] = simd_sum(2.0f);",
		"needs one distance for all lanes":          "out[id] = simd_shuffle_down(1.0f, i % 2);",
		"Segmentation fault":                        "out[id + 1] = 0;",
	} {
		t.Run(cause, func(t *testing.T) {
			h := newHost(t, simtest.Config{})
			status, _ := runBody(h, body)
			h.requireViolation(cause)
			require.Equal(t, failed, status)
			status, _ = runBody(h, "out[id] = 1;")
			require.Equal(t, completed, status)
		})
	}
}

// The stand-in's signal handler comes before Go's.
func TestGoStillSeesItsOwnFaults(t *testing.T) {
	runBody(newHost(t, simtest.Config{}), "out[id] = 1;")
	require.Panics(t, func() {
		var missing *int
		t.Log(*missing)
	})
}

func TestUndefinedValuesArePoisoned(t *testing.T) {
	for name, body := range map[string]string{
		"threadgroup memory": "out[id] = shared[i]; shared[i] = 0;",
		"thread memory":      "float own[4]; own[0] = 0; out[id] = pick(own, 1 + i % 2);",
		"an inactive lane":   "if (i % 2) out[id] = simd_shuffle_xor(1.0f, 1);",
	} {
		t.Run(name, func(t *testing.T) {
			_, out := runBody(newHost(t, simtest.Config{Checked: true}), body)
			require.True(t, math.IsNaN(float64(out[127])), "got %v", out[127])
		})
	}
}

func TestDroppedBarrierGivesWrongAnswersInBothOrders(t *testing.T) {
	source := mutate(t, readSource(t, "tiled_product.metal"), "threadgroup_barrier(mem_flags::mem_threadgroup);", "")
	for _, reversed := range []bool{false, true} {
		t.Run("", func(t *testing.T) {
			got, _ := tiledProduct(newHost(t, simtest.Config{Reversed: reversed}), source)
			require.True(t, slices.ContainsFunc(got, func(value float32) bool { return math.IsNaN(float64(value)) }))
		})
	}
}

func TestConcurrentEncoderNeedsBarriers(t *testing.T) {
	const source = `kernel void run(device float* out [[buffer(0)]], device const float* in [[buffer(1)]], uint id [[thread_position_in_grid]]) {
		out[id] = in[id];
	}`
	for _, test := range []struct {
		name         string
		dispatchType uintptr
		barrier      bool
		// The first dispatch copies buffer 0 to buffer 1.
		to, from int
		cause    string
	}{
		{"read after write", concurrent, false, 2, 1, "hazard: read of in after a write by kernel run"},
		{"write after read", concurrent, false, 0, 2, "hazard: write of out after a read"},
		{"write after write", concurrent, false, 1, 2, "hazard: write of out after a write"},
		{"shared input", concurrent, false, 2, 0, ""},
		{"with a barrier", concurrent, true, 2, 1, ""},
		{"serial", serial, false, 2, 1, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := newHost(t, simtest.Config{Checked: true})
			var buffers [3]uintptr
			for i := range buffers {
				buffers[i], _ = newBuffer(h, make([]float32, 8))
			}
			p := h.begin(test.dispatchType)
			p.dispatch(launch{h.pipeline(source), []uintptr{buffers[1], buffers[0]}, 2, 4, 0})
			if test.barrier {
				h.send(p.encoder, "memoryBarrierWithScope:", 1)
			}
			p.dispatch(launch{h.pipeline(source), []uintptr{buffers[test.to], buffers[test.from]}, 2, 4, 0})
			p.finish()
			if test.cause != "" {
				h.requireViolation(test.cause)
			}
		})
	}
}

func TestLoadsAreCountedByByte(t *testing.T) {
	h := newHost(t, simtest.Config{Checked: true})
	outBuffer, _ := newBuffer(h, make([]uint32, 3))
	inBuffer, in := newBuffer(h, []byte("0123456789"))
	h.run(launch{h.pipeline(`kernel void run(device uint* out [[buffer(0)]], device const uchar* in [[buffer(1)]], uint id [[thread_position_in_grid]]) {
		out[id] = as_type<uint>(uchar4(*(device const packed_uchar4*)(in + 2 * id)));
	}`), []uintptr{outBuffer, inBuffer}, 3, 1, 0})
	require.Equal(t, []uint32{1, 1, 2, 2, 2, 2, 1, 1, 0, 0}, h.Loads(in))
}

func TestSubnormalFloatsAreFlushed(t *testing.T) {
	_, out := runBody(newHost(t, simtest.Config{}), "out[id] = id ? float(half(in[0] * 0x1p-24f)) : in[0] * 0x1p-126f * in[1] / (in[2] + in[3]);")
	require.Equal(t, []float32{0, 0x1p-24}, out[:2])
}

func TestFastTanhOverflows(t *testing.T) {
	const body = "out[id] = id ? tanh(100 * in[0]) : precise::tanh(100 * in[0]);"
	h := newHost(t, simtest.Config{})
	_, out := runBody(h, body)
	require.Equal(t, []float32{1, 1}, out[:2])
	h.fastMath = 1
	_, out = runBody(h, body)
	require.EqualValues(t, 1, out[0])
	require.True(t, math.IsNaN(float64(out[1])), "got %v", out[1])
}
