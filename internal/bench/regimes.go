package bench

import (
	"maps"
	"math"
	"slices"
)

// Regime sums up a group of cases that have peers. Ratios are geometric means, or 0 if no case has one.
type Regime struct {
	Name     string  `json:"name"`
	Cases    int     `json:"cases"`
	OverGgml float64 `json:"speed_over_ggml,omitzero"`
	// WorstOverGgml is that of the slowest case.
	WorstOverGgml float64 `json:"worst_speed_over_ggml,omitzero"`
	OverBest      float64 `json:"speed_over_best_peer,omitzero"`
	TimeOverFloor float64 `json:"time_over_floor,omitzero"`
}

// Regimes groups the results that were compared with a peer. The last group is all products that ggml has a time for.
func Regimes(results []Result) []Regime {
	groups := map[string][]Result{}
	var products []Result
	for _, result := range results {
		if result.OverBest > 0 {
			groups[result.regime()] = append(groups[result.regime()], result)
		}
		if result.OverGgml > 0 && result.N > 0 {
			products = append(products, result)
		}
	}
	var regimes []Regime
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		regimes = append(regimes, summarize(name, groups[name]))
	}
	if len(products) > 0 {
		regimes = append(regimes, summarize("all products of ggml", products))
	}
	return regimes
}

func summarize(name string, results []Result) Regime {
	regime := Regime{Name: name, Cases: len(results)}
	regime.OverGgml, regime.WorstOverGgml = meanAndLeast(results, func(r Result) float64 { return r.OverGgml })
	regime.OverBest, _ = meanAndLeast(results, func(r Result) float64 { return r.OverBest })
	if share, _ := meanAndLeast(results, func(r Result) float64 { return r.Floor / r.Microseconds }); share > 0 {
		regime.TimeOverFloor = 1 / share
	}
	return regime
}

// meanAndLeast returns the geometric mean and the least of the figures that are known.
func meanAndLeast(results []Result, figure func(Result) float64) (mean, least float64) {
	var known []float64
	for _, result := range results {
		if value := figure(result); value > 0 {
			known, mean = append(known, value), mean+math.Log(value)
		}
	}
	if len(known) == 0 {
		return 0, 0
	}
	return math.Exp(mean / float64(len(known))), slices.Min(known)
}
