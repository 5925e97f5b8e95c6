package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

func readSource(t *testing.T, name string) string {
	t.Helper()
	source, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(source)
}

func inEachMode(t *testing.T, config simtest.Config, test func(t *testing.T, h *host)) {
	t.Helper()
	for _, config.Checked = range []bool{false, true} {
		for _, config.Reversed = range []bool{false, true} {
			t.Run(config.String(), func(t *testing.T) { test(t, newHost(t, config)) })
		}
	}
}

// smallIntegers are exact in half, and so are their sums of products in float.
func smallIntegers(count, step int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(i*step%23 - 11)
	}
	return values
}

// product returns x times the transpose of w, where both have rows of depth values.
func product(x, w []float32, depth int) []float32 {
	columns := len(w) / depth
	y := make([]float32, len(x)/depth*columns)
	for i := range y {
		for k := range depth {
			y[i] += x[i/columns*depth+k] * w[i%columns*depth+k]
		}
	}
	return y
}

func tiledProduct(h *host, source string) (got, want []float32) {
	const groups = 5
	xBuffer, x := newBuffer(h, smallIntegers(groups*16*32, 7))
	wBuffer, w := newBuffer(h, smallIntegers(8*32, 5))
	yBuffer, y := newBuffer(h, make([]float32, groups*16*8))
	h.run(launch{h.pipeline(source), []uintptr{xBuffer, wBuffer, yBuffer}, groups, 64, 1536})
	return y, product(x, w, 32)
}

func TestTiledProduct(t *testing.T) {
	inEachMode(t, simtest.Config{}, func(t *testing.T, h *host) {
		t.Helper()
		got, want := tiledProduct(h, readSource(t, "tiled_product.metal"))
		require.Equal(t, want, got)
	})
}

func TestSimdgroupFunctions(t *testing.T) {
	const source = `kernel void run(device uint* out [[buffer(0)]], uint index [[thread_index_in_threadgroup]]) {
		device uint* mine = out + 8 * index;
		mine[0] = uint(simd_sum(float(index)));
		mine[1] = simd_max(index);
		mine[2] = simd_min(int(index) - 5) + 5;
		mine[3] = simd_shuffle_xor(uint2(0, index), 5).y;
		mine[4] = simd_shuffle_down(index, 3);
		mine[5] = simd_shuffle_up(index, 3);
		mine[6] = simd_prefix_exclusive_sum(1u);
		mine[7] = index % 2 ? simd_sum(1u) : 0;
	}`
	for device, width := range map[simtest.Device]uint32{simtest.M4: 32, simtest.Intel: 16} {
		inEachMode(t, simtest.Config{Device: device}, func(t *testing.T, h *host) {
			t.Helper()
			buffer, out := newBuffer(h, make([]uint32, 64*8))
			require.Equal(t, completed, h.run(launch{h.pipeline(source), []uintptr{buffer}, 1, 64, 0}))
			for index := range uint32(64) {
				lane, first, down, up := index%width, index/width*width, index, index
				if lane+3 < width {
					down += 3
				}
				if lane >= 3 {
					up -= 3
				}
				want := []uint32{first*width + width*(width-1)/2, first + width - 1, first, index ^ 5, down, up, lane, index % 2 * width / 2}
				require.Equal(t, want, out[8*index:][:8], "thread %d", index)
			}
		})
	}
}
