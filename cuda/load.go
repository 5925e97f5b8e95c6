package cuda

import (
	"cmp"
	"errors"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// Raw blocks travel in pieces, along several lanes: one core cannot copy as fast as the bus.
// A small tensor has arrived by the time that other threads are awake, so its caller copies it alone, in one piece.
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
	alone, mostBytes := blocks.Bytes() <= smallBytes, uint32(smallBytes)
	if !alone {
		mostBytes = uint32(min(pieceBytes, blocks.Bytes()/uploadLanes))
	}
	var uploads errgroup.Group
	uploads.SetLimit(uploadLanes)
	for piece := range cudaplan.Pieces(blocks.Stack, mostBytes) {
		// Compiling must not hold up a lane.
		prepared, err := d.Prepare(&piece.Launch)
		if err != nil {
			return errors.Join(err, uploads.Wait())
		}
		upload := func() error {
			return d.upload(blocks.Data[piece.Start:piece.End], alone, prepared, backend.Span{Memory: resident, Offset: piece.ResidentOffset})
		}
		if alone {
			return upload()
		}
		uploads.Go(upload)
	}
	return uploads.Wait()
}

// upload copies rows to the device, and runs the launch that repacks them from there.
func (d *device) upload(rows []byte, alone bool, repack backend.Prepared, resident backend.Span) (err error) {
	l := <-d.lanes
	defer func() { d.lanes <- l }()
	if err := l.open(d); err != nil {
		return err
	}
	raw := l.raw
	if len(rows) > smallBytes { // one strip of very long rows
		if raw, err = d.Allocate(uint64(len(rows))); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, raw.Close()) }()
	}
	// From ordinary memory the driver overlaps its own two copies, but for one thread at a time.
	if !alone && len(rows) <= pieceBytes {
		if rows, err = l.lockedCopy(d, rows); err != nil {
			return err
		}
	}
	l.stream.pinner.Pin(unsafe.SliceData(rows))
	defer l.stream.pinner.Unpin()
	err = l.stream.callInContext("copying weights", d.CopyToDevice,
		uintptr(raw.(*memory).address), uintptr(unsafe.Pointer(unsafe.SliceData(rows))), uintptr(len(rows)), l.stream.handle)
	if err == nil {
		err = l.stream.Send(repack, []backend.Span{{Memory: raw}, resident})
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
		l.raw, err = d.Allocate(smallBytes)
	}
	return err
}

func (l *lane) lockedCopy(d *device, rows []byte) ([]byte, error) {
	if l.locked == nil {
		if err := d.do("locking host memory", func() status { return d.AllocateLocked(&l.locked, pieceBytes) }); err != nil {
			return nil, err
		}
	}
	locked := unsafe.Slice(l.locked, pieceBytes)
	return locked[:copy(locked, rows)], nil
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
