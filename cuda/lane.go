package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/internal/pool"
)

// Raw blocks travel in pieces, each in the next lane, so that one is on the bus while another is copied on the host.
// Several threads share that copy: one core is slower than the bus.
const (
	uploadLanes  = 3
	pieceBytes   = 2 << 20
	copyThreads  = 8
	portionBytes = 16 << 10
)

// lane is a stream, with room for a piece in page-locked host memory and on the device. The room is made on first use
// and then kept, since making it takes longer than a small tensor does.
type lane struct {
	*stream
	copying *pool.Job
	locked  *byte
	raw     *memory
}

func (d *device) openLanes() error {
	d.copiers, d.idleLanes = pool.New(min(copyThreads, runtime.GOMAXPROCS(0))), make(chan *lane, uploadLanes)
	for range uploadLanes {
		s, err := d.newStream()
		if err != nil {
			return err
		}
		l := &lane{stream: s, copying: d.copiers.NewJob()}
		d.lanes = append(d.lanes, l)
		d.idleLanes <- l
	}
	return nil
}

// upload has rows copied to the device and repacked. It is done with rows when it returns, but the lane may be busy.
func (l *lane) upload(rows []byte, repack *prepared, resident backend.Span) (err error) {
	if err := l.makeRoom(); err != nil {
		return err
	}
	raw := l.raw
	if len(rows) > pieceBytes { // one strip of very long rows
		if raw, err = l.device.allocate(uint64(len(rows)), false); err != nil {
			return err
		}
		defer func() { err = errors.Join(cmp.Or(err, l.Wait()), raw.Close()) }()
	}
	to := raw.address
	for piece := range slices.Chunk(rows, pieceBytes) {
		if err := l.copyToDevice(to, piece); err != nil {
			return err
		}
		to += pieceBytes
	}
	return l.launch(repack, []backend.Span{{Memory: raw}, resident})
}

func (l *lane) copyToDevice(to deviceAddress, piece []byte) error {
	if err := l.Wait(); err != nil {
		return err
	}
	portions := arith.CeilDiv(uint64(len(piece)), portionBytes)
	if err := l.copying.Run(hostCopy{unsafe.Slice(l.locked, pieceBytes), piece}, int(portions), copyThreads); err != nil {
		return fmt.Errorf("%w: copying weights: %w", backend.ErrDevice, err)
	}
	return l.callInContext("copying weights", l.CopyToDevice, uintptr(to), uintptr(unsafe.Pointer(l.locked)), uintptr(len(piece)), l.handle)
}

type hostCopy struct{ to, from []byte }

func (c hostCopy) Run(_, portion int) {
	copy(c.to[portion*portionBytes:][:portionBytes], c.from[portion*portionBytes:])
}

func (l *lane) makeRoom() (err error) {
	if l.raw == nil {
		l.raw, err = l.device.allocate(pieceBytes, false)
	}
	if err == nil && l.locked == nil {
		err = l.device.do("locking host memory", func() status { return l.AllocateLocked(&l.locked, pieceBytes) })
	}
	return err
}

func (d *device) closeLanes() (err error) {
	d.copiers.Close()
	for _, l := range d.lanes {
		err = cmp.Or(err, l.Wait(), l.Close())
		if l.raw != nil {
			err = cmp.Or(err, l.raw.Close())
		}
		if l.locked != nil {
			err = cmp.Or(err, d.do("freeing host memory", func() status { return d.FreeLocked(l.locked) }))
		}
	}
	return err
}
