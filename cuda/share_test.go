package cuda

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/internal/backend"
)

func deviceOrSkip(t *testing.T) *device {
	t.Helper()
	opened, err := Open(Config{})
	if errors.Is(err, backend.ErrUnavailable) {
		t.Skipf("needs a real GPU: %v", err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, opened.Close()) })
	return opened.(*device)
}

func TestMappedBytesJoinsThePiecesOfOneRange(t *testing.T) {
	const notFound = 500
	// Pieces of 100 bytes: two of a range at 1000, and a neighbour's.
	rangeOf := map[deviceAddress]deviceAddress{1000: 1000, 1100: 1000, 1200: 1200}
	api := driver{
		AddressRange: func(base *deviceAddress, bytes *uint64, address deviceAddress) status {
			if *base, *bytes = address/100*100, 100; rangeOf[*base] == 0 {
				return notFound
			}
			return 0
		},
		PointerAttribute: func(value *deviceAddress, _ int32, address deviceAddress) status {
			*value = rangeOf[address/100*100]
			return 0
		},
	}
	for start, want := range map[deviceAddress]uint64{900: 0, 1000: 200, 1050: 150, 1150: 50, 1200: 100} {
		require.Equal(t, want, api.mappedBytes(start, 1000), "from %d", start)
	}
}

func TestImportsEndWithTheirAllocation(t *testing.T) {
	d := deviceOrSkip(t)
	const size = 4096
	first, err := d.Allocate(size)
	require.NoError(t, err)
	second, err := d.Allocate(size) // small allocations lie side by side
	require.NoError(t, err)
	_, err = d.ImportBuffer(first.(*memory).Handle()+16, size-16)
	require.NoError(t, err)
	_, err = d.ImportBuffer(first.(*memory).Handle(), size+1)
	require.ErrorContains(t, err, "4096 bytes")
	require.NoError(t, errors.Join(first.Close(), second.Close()))
	_, err = d.ImportBuffer(size, 1)
	require.ErrorContains(t, err, "cannot use")
}

func TestVirtualMemoryIsImportedAcrossItsPieces(t *testing.T) {
	d := deviceOrSkip(t)
	type (
		location   struct{ kind, device int32 }
		properties struct {
			kind, _ int32
			location
			_ [2]uint64
		}
		access struct {
			location
			flags int32
		}
	)
	var api struct {
		Reserve func(address *deviceAddress, bytes, alignment, wanted, flags uint64) status    `c:"cuMemAddressReserve"`
		Create  func(piece *uint64, bytes uint64, kind *properties, flags uint64) status       `c:"cuMemCreate"`
		Map     func(address deviceAddress, bytes, offset, piece, flags uint64) status         `c:"cuMemMap"`
		Allow   func(address deviceAddress, bytes uint64, access *access, count uint64) status `c:"cuMemSetAccess"`
	}
	require.NoError(t, bind(&api, "libcuda.so.1"))
	const pieceBytes, onDevice, pinned, readWrite = 2 << 20, 1, 1, 3
	var address deviceAddress
	require.NoError(t, d.inContext(func(*caller) error {
		here := location{onDevice, d.handle}
		require.Zero(t, api.Reserve(&address, 3*pieceBytes, 0, 0, 0))
		for i := range deviceAddress(2) {
			var piece uint64
			require.Zero(t, api.Create(&piece, pieceBytes, &properties{kind: pinned, location: here}, 0))
			require.Zero(t, api.Map(address+i*pieceBytes, pieceBytes, 0, piece, 0))
		}
		return d.check(api.Allow(address, 2*pieceBytes, &access{here, readWrite}, 1), "allowing access")
	}))
	_, err := d.ImportBuffer(uintptr(address)+256, 2*pieceBytes-256)
	require.NoError(t, err)
	_, err = d.ImportBuffer(uintptr(address), 2*pieceBytes+1)
	require.ErrorIs(t, err, backend.ErrDevice, "reserved, but not mapped")
}

func TestTheDefaultStreamCanRecord(t *testing.T) {
	d := deviceOrSkip(t)
	count, err := d.Allocate(4)
	require.NoError(t, err)
	require.NoError(t, count.Write(0, make([]byte, 4)))
	increment := oneThread(t, d, `(int *count) { ++*count; }`, true)
	imported, err := d.ImportStream(0)
	require.NoError(t, err)
	s := imported.(*stream)
	send := func() error { return s.Send(increment, []backend.Span{{Memory: count}}) }
	captured, err := s.Capture(send)
	require.NoError(t, err)
	got := make([]byte, 4)
	require.NoError(t, errors.Join(s.Replay(captured), send(), s.Replay(captured), s.Wait(), count.Read(0, got), captured.Close(), count.Close()))
	require.Equal(t, []byte{3, 0, 0, 0}, got)
}

func TestThePerThreadStreamIsRefused(t *testing.T) {
	_, err := new(device).ImportStream(2)
	require.ErrorContains(t, err, "CU_STREAM_PER_THREAD")
}
