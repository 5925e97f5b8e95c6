package routing

import "github.com/ggmlcap/ggmlcap/ggml"

// minMatrixCols is the shortest row that an automatic choice sends to a matrix route.
const minMatrixCols = 32

// DenseRoute chooses the route of a plain dense product.
func (p *Policy) DenseRoute(weights ggml.Type, tokens, cols uint32) Route {
	width := tokens >= 2 && tokens <= MaxWidth
	switch {
	case width && p.DenseDecodeMvn && weights == ggml.Q6_K:
		return DenseQ6kWidthMn
	case width && p.DenseDecodeMvExt && hasMvExt(weights):
		return DenseWidthMvExt
	case width && p.DenseDecodeMvn:
		return DenseWidthMn
	case tokens > MaxWidth && cols >= minMatrixCols:
		return p.DenseTensorMm.Choose(DenseMmDeviceSelected, DenseMmSimdgroup)
	case p.DenseNr2(weights):
		return DenseMvNr2
	default:
		return DenseMv
	}
}

func hasMvExt(weights ggml.Type) bool {
	switch weights {
	case ggml.Q4_0, ggml.Q4_K, ggml.Q5_K, ggml.Q6_K, ggml.Q8_0:
		return true
	default:
		return false
	}
}

// DenseNr2 reports whether a dense matvec of this type takes two rows at a time.
func (p *Policy) DenseNr2(weights ggml.Type) bool {
	return weights == ggml.Q6_K && p.DenseQ6kMvNr2 || weights == ggml.Q8_0 && p.DenseQ8_0MvNr2
}

// ExpertNr2 reports whether an expert matvec of this type takes two rows at a time.
func (p *Policy) ExpertNr2(weights ggml.Type) bool {
	return weights == ggml.Q6_K && p.ExpertQ6kMvNr2 || weights == ggml.Q8_0 && p.ExpertQ8_0MvNr2
}

// GroupsExperts reports whether an expert product of this size takes a matrix route.
func (p *Policy) GroupsExperts(tokens, cols uint32) bool {
	return tokens > p.ExpertMmThreshold && cols >= minMatrixCols
}

// Choose returns the one of two matrix routes that t prefers.
func (t TensorPreference) Choose(deviceSelected, simdgroup Route) Route {
	if t == AutoProbe {
		return deviceSelected
	}
	return simdgroup
}
