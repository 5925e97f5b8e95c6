package cuda

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/internal/synth"
)

func oneThread(t *testing.T, d *device, body string, writes ...bool) backend.Prepared {
	t.Helper()
	kernel, err := d.PrepareCustom(&backend.Custom{
		Source: `extern "C" __global__ void once` + body, Name: "once", Writes: writes,
		Grid: [3]uint32{1, 1, 1}, Threads: [3]uint32{1, 1, 1},
	})
	require.NoError(t, err)
	return kernel
}

// A slow kernel stands in for a late piece. The first use falls within a capture, as a caller's might.
func TestFirstUseWaitsForEveryLane(t *testing.T) {
	d := deviceOrSkip(t)
	late := oneThread(t, d, `(int *w) { for (int i = 0; i < 100; i++) __nanosleep(1000000); *w = 7; }`, true)
	read := oneThread(t, d, `(const int *w, int *seen) { *seen = *w; }`, false, true)
	stack, err := ggml.NewStack(ggml.Q4_0, 1, 16, 128)
	require.NoError(t, err)
	seen, err := d.Allocate(4)
	require.NoError(t, err)
	s, err := d.newStream()
	require.NoError(t, err)

	for _, l := range d.lanes {
		weights, err := d.Load(synth.Blocks(stack, 1))
		require.NoError(t, err)
		for _, other := range d.lanes {
			require.NoError(t, other.Wait())
		}
		require.NoError(t, l.launch(late.(*prepared), []backend.Span{{Memory: weights}}))

		const captureGlobal = 0
		var captured uintptr
		g := &graph{device: d}
		require.NoError(t, d.inContext(func(*caller) error {
			require.Zero(t, d.BeginCapture(s.handle, captureGlobal))
			require.NoError(t, s.Send(read, []backend.Span{{Memory: weights}, {Memory: seen}}))
			require.Zero(t, d.EndCapture(s.handle, &captured))
			require.Zero(t, d.InstantiateGraph(&g.executable, captured, 0))
			return d.check(d.DestroyGraph(captured), "destroying a graph")
		}))
		got := make([]byte, 4)
		require.NoError(t, errors.Join(s.Replay(g), s.Wait(), seen.Read(0, got), g.Close(), weights.Close()))
		require.Equal(t, []byte{7, 0, 0, 0}, got)
	}
	require.NoError(t, errors.Join(seen.Close(), s.Close()))
}

func TestLoadingFromAFileCutShortIsAnError(t *testing.T) {
	d := deviceOrSkip(t)
	stack, err := ggml.NewStack(ggml.Q4_0, 1, 1024, 1024)
	require.NoError(t, err)
	blocks := synth.Blocks(stack, 1)
	file, err := os.Create(filepath.Join(t.TempDir(), "weights"))
	require.NoError(t, err)
	mapped, err := unix.Mmap(int(file.Fd()), 0, len(blocks.Data), unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)
	_, err = d.Load(ggml.Blocks{Stack: stack, Data: mapped})
	require.ErrorIs(t, err, backend.ErrDevice)
	require.ErrorContains(t, err, "cut short")

	weights, err := d.Load(blocks)
	require.NoError(t, err, "the device still works")
	require.NoError(t, errors.Join(weights.Close(), unix.Munmap(mapped), file.Close()))
}
