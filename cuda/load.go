package cuda

import (
	"cmp"
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// Raw blocks travel in pieces, along several lanes: one core cannot copy as fast as the bus.
// A small tensor has arrived by the time that other threads are awake, so its caller copies it alone.
const (
	uploadLanes = 4
	pieceBytes  = 2 << 20
	smallBytes  = 4 << 20
)

// Load repacks the blocks on the device, a few strips at a time.
func (d *device) Load(blocks ggml.Blocks) (backend.Memory, error) {
	resident, err := d.Allocate(cudaplan.Planner{}.ResidentBytes(&d.target, blocks.Stack))
	if err != nil {
		return nil, err
	}
	if err := d.repack(resident, blocks); err != nil {
		return nil, errors.Join(err, resident.Close())
	}
	return resident, nil
}

func (d *device) repack(resident backend.Memory, blocks ggml.Blocks) error {
	layout, stripBytes := cudaplan.LayoutOf(routing.Part{Stack: blocks.Stack}), cudaplan.StripRows*blocks.RowBytes()
	alone, mostBytes := blocks.Bytes() <= smallBytes, uint64(pieceBytes)
	if !alone {
		mostBytes = min(mostBytes, blocks.Bytes()/uploadLanes)
	}
	strips := uint32(min(max(mostBytes/stripBytes, 1), uint64(layout.Strips)))
	var pieces errgroup.Group
	pieces.SetLimit(uploadLanes)
	for matrix := range uint64(blocks.Matrices) {
		rows, first := blocks.Data[matrix*blocks.Stride:][:blocks.MatrixBytes()], uint32(0)
		for piece := range slices.Chunk(rows, int(uint64(strips)*stripBytes)) {
			launch := cudaplan.Repack(blocks.Stack, first, min(strips, layout.Strips-first))
			first += strips
			// Compiling must not hold up a lane.
			prepared, err := d.Prepare(&launch)
			upload := func() error {
				return d.upload(piece, alone, prepared, backend.Span{Memory: resident, Offset: matrix * layout.MatrixBytes})
			}
			if err == nil && alone {
				err = upload()
			} else if err == nil {
				pieces.Go(upload)
			}
			if err != nil {
				return errors.Join(err, pieces.Wait())
			}
		}
	}
	return pieces.Wait()
}

// upload copies rows to the device, and runs the launch that repacks them from there.
func (d *device) upload(rows []byte, alone bool, repack backend.Prepared, matrix backend.Span) (err error) {
	l := <-d.lanes
	defer func() { d.lanes <- l }()
	if err := l.open(d); err != nil {
		return err
	}
	raw := l.raw
	if len(rows) > pieceBytes { // one strip of very long rows
		if raw, err = d.Allocate(uint64(len(rows))); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, raw.Close()) }()
	}
	if alone || raw != l.raw {
		err = raw.Write(0, rows) // the driver overlaps its own two copies, but for one thread at a time
	} else {
		err = l.startCopy(d, rows)
	}
	if err == nil {
		err = l.stream.Send(repack, []backend.Span{{Memory: raw}, matrix})
	}
	return cmp.Or(err, l.stream.Wait())
}

// lane is a stream, with room for a piece in page-locked host memory and on the device. They are made on first use
// and then kept, since making them takes longer than a small tensor does.
type lane struct {
	stream *stream
	locked *byte
	raw    backend.Buffer
}

func (l *lane) open(d *device) (err error) {
	if l.stream == nil {
		l.stream, err = d.newStream()
	}
	if err == nil && l.raw == nil {
		l.raw, err = d.Allocate(pieceBytes)
	}
	return err
}

func (l *lane) startCopy(d *device, rows []byte) error {
	if l.locked == nil {
		if err := d.do("locking host memory", func() status { return d.AllocateLocked(&l.locked, pieceBytes) }); err != nil {
			return err
		}
	}
	copy(unsafe.Slice(l.locked, pieceBytes), rows)
	return l.stream.callInContext("copying weights", l.stream.CopyToDevice,
		uintptr(l.raw.(*memory).address), uintptr(unsafe.Pointer(l.locked)), uintptr(len(rows)), l.stream.handle)
}

func (d *device) closeLanes() (err error) {
	for range uploadLanes {
		l := <-d.lanes
		if l.stream != nil {
			err = cmp.Or(err, l.stream.Close())
		}
		if l.raw != nil {
			err = cmp.Or(err, l.raw.Close())
		}
		if l.locked != nil {
			err = cmp.Or(err, d.do("freeing host memory", func() status { return d.FreeLocked(l.locked) }))
		}
	}
	return err
}
