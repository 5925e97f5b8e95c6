// Package metalplan chooses Metal kernels and their geometry. It needs no device.
package metalplan

import "github.com/ggmlcap/ggmlcap/routing"

// The features. A device has one if its kernels gave known answers there.
// Without any, all products run on the matvec kernel, which uses no SIMD-group operation.
const (
	// FloatMatrix is simdgroup_matrix on F32 tiles.
	FloatMatrix routing.Feature = "simdgroup_matrix_f32"
	// HalfMatrix is simdgroup_matrix on F16 tiles, subnormals included, with F32 sums.
	HalfMatrix routing.Feature = "simdgroup_matrix_f16"
	// Tensor is Metal 4's matmul2d, on a GPU that has a unit for it.
	Tensor routing.Feature = "tensor"
)

// Planner plans for Metal.
type Planner struct{}

// Limits returns the limits of a device with this maxBufferLength and working set.
func Limits(maxBufferLength, memoryBytes uint64) routing.Limits {
	const (
		// A view of a mapped file grows by up to a page at each end.
		viewSlack = 2 * 16384
		// Thread positions are 32 bits wide, and a threadgroup has up to 2^10 threads.
		groups = 1<<22 - 1
	)
	return routing.Limits{
		BufferBytes: maxBufferLength - min(viewSlack, maxBufferLength/2),
		MemoryBytes: memoryBytes,
		Threads:     1024,
		SharedBytes: 32 << 10,
		Grid:        [3]uint32{groups, groups, groups},
	}
}

// Targets lists typical Macs: base chips with 16 GiB, an Intel Mac and a hosted runner's virtual GPU.
func (Planner) Targets() []routing.Target {
	const gib = 1 << 30
	named := func(name string, cores uint32, limits routing.Limits, features ...routing.Feature) routing.Target {
		return routing.Target{
			Name: name, Backend: routing.Metal, Limits: limits, Cores: cores,
			Features: append([]routing.Feature{}, features...),
		}
	}
	appleSilicon := Limits(8*gib, 16*gib*2/3)
	return []routing.Target{
		named("metal-m1", 8, appleSilicon, FloatMatrix, HalfMatrix),
		named("metal-m4", 10, appleSilicon, FloatMatrix, HalfMatrix),
		named("metal-m5", 10, appleSilicon, FloatMatrix, HalfMatrix, Tensor),
		named("metal-intel", 8, Limits(gib, 3*gib/2)),
		named("metal-paravirtual", 8, Limits(7*gib/2, 7*gib*2/3), FloatMatrix, HalfMatrix),
	}
}
