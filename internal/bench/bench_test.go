package bench_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/internal/bench"
	"github.com/ggmlcap/ggmlcap/routing"
)

func TestAnInterruptKeepsFinishedCasesAndFreesAll(t *testing.T) {
	device, err := ggmlcap.Open(ggmlcap.Config{Backend: routing.CPU})
	require.NoError(t, err)
	defer func() { require.NoError(t, device.Close()) }()
	var cases []bench.Case
	for _, weightType := range []string{"Q8_0", "Q4_0", "Q5_0"} {
		cases = append(cases, bench.Case{Op: "mul_mat", Type: weightType, M: 1, N: 8, K: 32})
	}
	ctx, cancel := context.WithCancel(t.Context())
	options := bench.Options{Samples: 1, Progress: cancel, Policy: routing.DefaultPolicy()}

	results, err := bench.Run(ctx, device, cases, options)
	require.ErrorIs(t, err, context.Canceled)
	require.Len(t, results, 1)
	assert.Positive(t, results[0].Microseconds)
	assert.Zero(t, device.Usage())
}

func TestRegimesAreGeometricMeans(t *testing.T) {
	result := func(tokens uint32, ratio float64) bench.Result {
		return bench.Result{Op: "mul_mat", Type: "Q4_K", M: tokens, N: 8, Microseconds: 4, Floor: 2, OverGgml: ratio, OverBest: ratio}
	}
	regimes := bench.Regimes([]bench.Result{result(4, 1), result(64, 4), result(1, 16)})
	require.Len(t, regimes, 3)
	for i, want := range []bench.Regime{{Cases: 1, OverGgml: 16, WorstOverGgml: 16}, {Cases: 2, OverGgml: 2, WorstOverGgml: 1}, {Cases: 3, OverGgml: 4, WorstOverGgml: 1}} {
		assert.Equal(t, want.Cases, regimes[i].Cases)
		assert.InDelta(t, want.OverGgml, regimes[i].OverGgml, 1e-9)
		assert.InDelta(t, want.WorstOverGgml, regimes[i].WorstOverGgml, 1e-9)
		assert.InDelta(t, 2, regimes[i].TimeOverFloor, 1e-9)
	}
}
