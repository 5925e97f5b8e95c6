package cuda

import (
	"cmp"
	"errors"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// smallBytes is the size up to which a load's fixed costs matter. Such a tensor comes from the driver's pool,
// and it is its first use that waits for the last piece.
const smallBytes = 4 << 20

// Load repacks the blocks on the device, a few strips at a time.
func (d *device) Load(blocks ggml.Blocks) (backend.Memory, error) {
	isSmall := blocks.Bytes() <= smallBytes
	resident, err := d.allocate(cudaplan.Planner{}.ResidentBytes(&d.target, blocks.Stack), isSmall && d.hasPool)
	if err != nil {
		return nil, err
	}
	resident.arriving.Store(true)
	if err = d.repack(resident, blocks); err == nil && !isSmall {
		err = resident.awaitArrival()
	}
	if err != nil {
		return nil, errors.Join(err, resident.Close())
	}
	return resident, nil
}

func (d *device) repack(resident *memory, blocks ggml.Blocks) error {
	for piece := range cudaplan.Pieces(blocks.Stack, pieceBytes) {
		launch, err := d.Prepare(&piece.Launch)
		if err != nil {
			return err
		}
		l := <-d.idleLanes
		err = l.upload(blocks.Data[piece.Start:piece.End], launch.(*prepared), backend.Span{Memory: resident, Offset: piece.ResidentOffset})
		d.idleLanes <- l
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitArrival returns once loaded weights are whole.
func (m *memory) awaitArrival() error {
	if !m.arriving.Load() {
		return nil
	}
	d := m.device
	err := d.inContext(func(c *caller) error {
		// The caller may be capturing a stream, which a wait in any other mode would spoil.
		mode := int32(captureRelaxed)
		d.ExchangeCaptureMode(&mode)
		defer d.ExchangeCaptureMode(&mode)
		var code status
		for _, l := range d.lanes {
			code = cmp.Or(code, c.call(c.AwaitStream, l.handle))
		}
		return d.check(code, "loading weights")
	})
	m.arriving.Store(err != nil)
	return err
}
