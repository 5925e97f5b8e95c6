package arith_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/internal/arith"
)

func TestRoundingUp(t *testing.T) {
	require.Equal(t, []int{0, 1, 1, 2}, []int{arith.CeilDiv(0, 8), arith.CeilDiv(1, 8), arith.CeilDiv(8, 8), arith.CeilDiv(9, 8)})
	require.Equal(t, []int{0, 24, 48}, []int{arith.RoundUp(0, 24), arith.RoundUp(24, 24), arith.RoundUp(25, 24)})
	require.Equal(t, uint32(1<<27), arith.CeilDiv[uint32](math.MaxUint32, 32))
	require.Equal(t, uint64(1<<63), arith.CeilDiv[uint64](math.MaxUint64, 2))
}
