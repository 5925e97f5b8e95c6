package cudaplan

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDivisorDividesAsTheKernelsUseIt(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	values := []uint32{1, 2, 3, 7, 132, 1 << 16, maxIndex, 1 << 31}
	for range 1000 {
		values = append(values, 1+random.Uint32N(maxIndex)>>random.UintN(31))
	}
	for _, value := range values {
		by := divisorOf(value)
		for _, dividend := range []uint32{0, value - 1, maxIndex, maxIndex / value * value, max(maxIndex/value*value, 1) - 1, random.Uint32N(maxIndex)} {
			quotient := (uint32(uint64(dividend)*uint64(by.Multiplier)>>32) + dividend) >> by.Shift
			require.Equal(t, dividend/value, quotient, "%d / %d", dividend, value)
		}
	}
}
