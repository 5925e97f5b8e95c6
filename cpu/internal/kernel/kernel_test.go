package kernel

import (
	"math"
	"testing"
)

func TestSwiGLUIsWithinFourUlps(t *testing.T) {
	gates := []float32{-1e20, -1e5, -200, -89, 0, 1e-30, 89, 200, 1e5, 1e20}
	for len(gates) < 1<<14 {
		gates = append(gates, float32(len(gates)-1<<13)/95)
	}
	ups, results := make([]float32, len(gates)), make([]float32, len(gates))
	for i := range ups {
		ups[i] = 1
	}
	for _, set := range Available() {
		set.SwiGLU(&results[0], &gates[0], &ups[0], len(gates)/set.Lanes)
		for i, gate := range gates {
			want := float64(gate) / (1 + math.Exp(-float64(gate)))
			if !(math.Abs(float64(results[i])-want) <= 4*0x1p-24*math.Abs(want)+1e-36) {
				t.Fatalf("%s: silu(%g) is %g, not %g", set.Instructions, gate, results[i], want)
			}
		}
	}
}
