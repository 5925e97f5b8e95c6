// Package routing holds what planners decide on and what they produce: the routing policy, targets,
// routes and launches. Its subpackages choose kernels and geometry for one backend each.
package routing

// Route is a kernel family. Its value is the name that JSON uses.
type Route string

// Dense routes.
const (
	DenseMv                      Route = "dense_mv"
	DenseMvNr2                   Route = "dense_mv_nr2"
	DenseQ6kWidthMn              Route = "dense_q6k_width_mn"
	DenseWidthMn                 Route = "dense_width_mn"
	DenseWidthMvExt              Route = "dense_width_mv_ext"
	DenseMmSimdgroup             Route = "dense_mm_simdgroup"
	DenseMmDeviceSelected        Route = "dense_mm_device_selected"
	DenseBatchedMv               Route = "dense_batched_mv"
	DenseBatchedMvNr2            Route = "dense_batched_mv_nr2"
	DenseBatchedMmSimdgroup      Route = "dense_batched_mm_simdgroup"
	DenseBatchedMmDeviceSelected Route = "dense_batched_mm_device_selected"
	DensePerm021TensorMm         Route = "dense_perm021_tensor_mm"
	FusedGateUpSilu              Route = "fused_gate_up_silu"
)

// Expert routes.
const (
	ExpertMv                            Route = "expert_mv"
	ExpertMvNr2                         Route = "expert_mv_nr2"
	ExpertMmSimdgroup                   Route = "expert_mm_simdgroup"
	ExpertMmDeviceSelected              Route = "expert_mm_device_selected"
	ExpertPooledMmSimdgroup             Route = "expert_pooled_mm_simdgroup"
	ExpertPooledMmDeviceSelected        Route = "expert_pooled_mm_device_selected"
	ExpertPooledPairMmSimdgroup         Route = "expert_pooled_pair_mm_simdgroup"
	ExpertPooledPairMmDeviceSelected    Route = "expert_pooled_pair_mm_device_selected"
	ExpertPooledSlottedMmSimdgroup      Route = "expert_pooled_slotted_mm_simdgroup"
	ExpertPooledSlottedMmDeviceSelected Route = "expert_pooled_slotted_mm_device_selected"
	ExpertSwiGluDownQ4                  Route = "expert_swi_glu_down_q4"
)

// Gather routes.
const (
	EmbeddingQ2K    Route = "embedding_q2_k"
	EmbeddingQ8_0   Route = "embedding_q8_0"
	EmbeddingGather Route = "embedding_gather"
)

// IsMatrix reports whether r multiplies in tiles. On an expert route that means rows are grouped by
// expert first, so a token may not name one expert twice.
func (r Route) IsMatrix() bool {
	switch r {
	case DenseMmSimdgroup, DenseBatchedMmSimdgroup, ExpertMmSimdgroup, ExpertPooledMmSimdgroup,
		ExpertPooledPairMmSimdgroup, ExpertPooledSlottedMmSimdgroup:
		return true
	default:
		return r.IsDeviceSelected()
	}
}

// IsDeviceSelected reports whether r may use the target's newest matrix unit.
func (r Route) IsDeviceSelected() bool {
	switch r {
	case DenseMmDeviceSelected, DenseBatchedMmDeviceSelected, DensePerm021TensorMm, ExpertMmDeviceSelected,
		ExpertPooledMmDeviceSelected, ExpertPooledPairMmDeviceSelected, ExpertPooledSlottedMmDeviceSelected:
		return true
	default:
		return false
	}
}
