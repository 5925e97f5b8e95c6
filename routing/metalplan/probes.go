package metalplan

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Probe is a small dense Q8_0 product that shows whether a feature works.
type Probe struct {
	// Feature is empty for the probe that every device must pass.
	Feature routing.Feature
	// Target makes the planner choose the kernel in question.
	Target  routing.Target
	Product routing.Product
}

// Probes lists a probe for each tile of each feature. Each has whole tiles, and ragged ones on both sides.
func Probes(device routing.Target, withTensor bool) []Probe {
	const rows, cols = tileRows + 5, 96
	weights := ggml.Stack{Type: ggml.Q8_0, Rows: rows, Cols: cols, Matrices: 1}
	weights.Stride = weights.MatrixBytes()
	probe := func(feature routing.Feature, tile uint32) Probe {
		target := device
		target.Features = []routing.Feature{feature}
		target.Tuned = map[string]uint32{tileTokens.Name: tile, tensorTileTokens.Name: tile}
		return Probe{feature, target, routing.Product{
			Route: routing.DenseMmDeviceSelected, Weights: weights, Tokens: tile + 3, TopK: 1, RowBytes: 4 * cols,
			Policy: routing.DefaultPolicy(),
		}}
	}
	probes := []Probe{probe("", routing.MaxWidth), probe(FloatMatrix, narrowTile), probe(HalfMatrix, narrowTile), probe(HalfMatrix, wideTile)}
	if withTensor {
		probes = append(probes, probe(Tensor, narrowTile), probe(Tensor, directTile))
	}
	return probes
}
