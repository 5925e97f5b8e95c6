package receipts

import (
	"errors"
	"reflect"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/routing"
)

// devices is the replaying device, opened under its own target and under the last recorded one that differed.
type devices struct {
	config      ggmlcap.Config
	own, narrow *Recorder
	narrowedTo  routing.Target
}

func openRecorder(config ggmlcap.Config) (*Recorder, error) {
	device, err := ggmlcap.Open(config)
	if err != nil {
		return nil, err
	}
	recorder, err := NewRecorder(device)
	if err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return recorder, nil
}

func closeRecorder(recorder *Recorder) error {
	if recorder == nil {
		return nil
	}
	return errors.Join(recorder.Close(), recorder.device.Close())
}

func (d *devices) close() error { return errors.Join(closeRecorder(d.narrow), closeRecorder(d.own)) }

// forReceipt returns where a receipt runs, and whether that is the model of device that it was made on.
func (d *devices) forReceipt(receipt *Receipt) (_ *Recorder, sameModel bool, err error) {
	info, target := d.own.device.Info(), d.own.device.Target()
	switch {
	case target.Backend != receipt.Target.Backend || info.Name != receipt.Device.Name || info.Simulated != receipt.Device.Simulated:
		return d.own, false, nil
	case reflect.DeepEqual(target, receipt.Target):
		return d.own, true, nil
	case d.narrow != nil && reflect.DeepEqual(d.narrowedTo, receipt.Target):
		return d.narrow, true, nil
	}
	err, d.narrow = closeRecorder(d.narrow), nil
	if err != nil {
		return nil, false, err
	}
	config := d.config
	config.Backend, config.Target, d.narrowedTo = target.Backend, &receipt.Target, receipt.Target
	// Processors of one name can differ in their features.
	if d.narrow, err = openRecorder(config); errors.Is(err, ggmlcap.ErrUnavailable) {
		return d.own, false, nil
	}
	return d.narrow, true, err
}
