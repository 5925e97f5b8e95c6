package routing

// MaxWidth is the largest token count of the matvec and multi-column routes.
const MaxWidth = 8

// TensorPreference says whether a matrix route may use the device's newest matrix unit.
type TensorPreference string

// The two preferences.
const (
	AutoProbe TensorPreference = "auto_probe"
	ForceSimd TensorPreference = "force_simd"
)

// Policy holds the switches that choose between routes.
type Policy struct {
	DenseDecodeMvn        bool             `json:"dense_decode_mvn"`
	DenseDecodeMvExt      bool             `json:"dense_decode_mv_ext"`
	DenseQ6kMvNr2         bool             `json:"dense_q6k_mv_nr2"`
	DenseQ8_0MvNr2        bool             `json:"dense_q8_0_mv_nr2"`
	DenseTensorMm         TensorPreference `json:"dense_tensor_mm"`
	AllowDenseLargeTileMm bool             `json:"allow_dense_large_tile_mm"`
	ExpertMmThreshold     uint32           `json:"expert_mm_threshold"`
	ExpertQ6kMvNr2        bool             `json:"expert_q6k_mv_nr2"`
	ExpertQ8_0MvNr2       bool             `json:"expert_q8_0_mv_nr2"`
	ExpertTensorMm        TensorPreference `json:"expert_tensor_mm"`
}

// DefaultPolicy is the policy that the engine uses unless told otherwise.
func DefaultPolicy() Policy {
	return Policy{
		DenseDecodeMvn:        true,
		DenseQ6kMvNr2:         true,
		DenseQ8_0MvNr2:        true,
		DenseTensorMm:         AutoProbe,
		AllowDenseLargeTileMm: true,
		ExpertMmThreshold:     32,
		ExpertQ6kMvNr2:        true,
		ExpertTensorMm:        AutoProbe,
	}
}

// Options change what a product computes, or how exactly.
type Options struct {
	// Bias adds an F32 value to each output: [N] for dense ops, [matrices, N] for batches and experts.
	Bias bool `json:"bias,omitzero"`
	// ExpertScale multiplies each expert's sums by its own F32 factor, before the bias.
	ExpertScale bool `json:"expert_scale,omitzero"`
	// Exact keeps the CPU's activations in F32.
	Exact bool `json:"exact,omitzero"`
	// BatchInvariant makes a token's output bits independent of the token count.
	BatchInvariant bool `json:"batch_invariant,omitzero"`
}
