package ggmlcap_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/internal/view"
	"github.com/ggmlcap/ggmlcap/routing"
)

var scaleSources = map[routing.Backend]string{
	routing.Metal: `
kernel void scale(device const float *in [[buffer(0)]], device float *out [[buffer(1)]],
                  constant float &factor [[buffer(2)]], uint i [[thread_position_in_grid]]) {
    out[i] = in[i] * factor;
}`,
	routing.CUDA: `
extern "C" __global__ void scale(const float *in, float *out, float factor) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i] * factor;
}`,
}

func scaleSpec(r *rig, count uint32, factor float32, access ...ggmlcap.Access) ggmlcap.KernelSpec {
	floats := func(data []byte) []float32 { return view.As[float32](data)[:count] }
	return ggmlcap.KernelSpec{
		Source: scaleSources[r.device.Target().Backend], Name: "scale", Buffers: access, Arguments: factor,
		Grid: [3]uint32{count / 8}, Threads: [3]uint32{8},
		Host: func(buffers [][]byte) {
			for i, value := range floats(buffers[0]) {
				floats(buffers[1])[i] = value * factor
			}
		},
	}
}

func (r *rig) compile(spec ggmlcap.KernelSpec) *ggmlcap.Kernel {
	r.Helper()
	kernel, err := r.device.Compile(spec)
	r.must(err)
	return kernel
}

func times(factor float32, values []float32) (scaled []float32) {
	for _, value := range values {
		scaled = append(scaled, factor*value)
	}
	return scaled
}

func TestOwnKernelsRunBetweenOps(t *testing.T) {
	onEachBackend(t, func(r *rig, _ testdevice.Device) {
		op := r.dense()
		plain, x := r.result(op), op.X
		op.X = r.zeros(cols)
		// Powers of two pass through a product exactly.
		before := r.compile(scaleSpec(r, cols, 2, ggmlcap.Reads, ggmlcap.Writes))
		after := r.compile(scaleSpec(r, rows, 4, ggmlcap.Undeclared, ggmlcap.Undeclared))
		queue := func() error {
			return errors.Join(r.stream.Launch(before, x, op.X), r.stream.Dense(op), r.stream.Launch(after, op.Y, op.Y))
		}
		r.must(queue())
		assert.Equal(r, times(8, plain), r.read(op.Y))

		recording, err := r.stream.Record(queue)
		r.must(errors.Join(err, ggmlcap.Write(x, times(2, r.read(x))), recording.Replay()))
		assert.Equal(r, times(16, plain), r.read(op.Y))

		assert.ErrorIs(r, r.stream.Launch(before, x), ggmlcap.ErrInvalid)
		assert.ErrorIs(r, r.stream.Launch(before, x, ggmlcap.Buffer{}), ggmlcap.ErrInvalid)
		assert.ErrorIs(r, r.stream.Launch(nil), ggmlcap.ErrInvalid)
	})
}

func TestBadKernelsAreRefused(t *testing.T) {
	onEachBackend(t, func(r *rig, _ testdevice.Device) {
		_, err := r.device.Compile(ggmlcap.KernelSpec{})
		assert.ErrorIs(r, err, ggmlcap.ErrInvalid)
		if r.device.Target().Backend == routing.CPU {
			return
		}
		spec := scaleSpec(r, cols, 2, ggmlcap.Reads, ggmlcap.Writes)
		spec.Source += "misspelt"
		_, err = r.device.Compile(spec)
		assert.ErrorIs(r, err, ggmlcap.ErrCompile)

		spec = scaleSpec(r, cols, 2, ggmlcap.Reads, ggmlcap.Writes)
		spec.Threads[0] = 1 << 20
		_, err = r.device.Compile(spec)
		assert.ErrorAs(r, err, new(*routing.Refusal))
	})
}

// One engine plays the runner, and another works on its device, queue and buffers.
func TestWorkingOnACallersObjects(t *testing.T) {
	onEachBackend(t, func(owner *rig, config testdevice.Device) {
		theirs := owner.dense()
		want := owner.result(theirs)
		config.Shared = owner.device.Handle()
		guest := newRig(owner, config.Open(owner))
		assert.Equal(owner, owner.device.Handle(), guest.device.Handle())
		if config.Backend != routing.CPU {
			var err error
			guest.stream, err = guest.device.ImportStream(owner.stream.Handle())
			owner.must(err)
		}
		share := func(buffer ggmlcap.Buffer) ggmlcap.Buffer {
			handle, _ := buffer.Handle()
			shared, err := guest.device.ImportBuffer(handle, buffer.Size())
			owner.must(err)
			return shared
		}

		y := owner.zeros(rows)
		op := ggmlcap.Dense{W: guest.load(someBlocks(1, 1)), X: share(theirs.X), Y: share(y), Tokens: 1}
		assert.Zero(owner, guest.device.Usage().Buffers)
		owner.must(errors.Join(guest.stream.Dense(op), guest.stream.Flush()))
		// The shared queue orders this after the guest's op.
		owner.must(owner.stream.Launch(owner.compile(scaleSpec(owner, rows, 2, ggmlcap.Reads, ggmlcap.Writes)), y, y))
		assert.Equal(owner, times(2, want), owner.read(y))

		op.Y = share(theirs.X)
		assert.ErrorContains(owner, guest.stream.Dense(op), "overlaps operand x", "two imports of one buffer")
		owner.must(guest.device.Close())
		assert.Equal(owner, want, owner.result(theirs), "the owner's objects outlive the guest")
	})
}
