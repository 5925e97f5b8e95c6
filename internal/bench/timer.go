package bench

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/routing"
)

const (
	// A recording has at least minOps, so that queuing it costs little, unless they would outlast longRecording.
	minOps, maxOps = 16, 1024
	longRecording  = 250 * time.Millisecond
	// A sample replays the recording for at least sampleTime. After caseTime, three samples will do.
	sampleTime = 6 * time.Millisecond
	caseTime   = time.Second
)

// timer times requests on one device.
type timer struct {
	device  *ggmlcap.Device
	stream  *ggmlcap.Stream
	options *Options
	weights weightPool
	arenas  map[arenaKey]*arena
}

func (t *timer) close() error {
	err := errors.Join(t.stream.Close(), t.weights.unload())
	for _, arena := range t.arenas {
		err = errors.Join(err, arena.close())
	}
	return err
}

// traffic returns the bytes of weights that one op is expected to read, and those of its other operands.
func traffic(slots []job.Slot) (weights, others float64) {
	share := 1.0
	for _, slot := range slots {
		if slot.IDLimit != 0 {
			share = 1 - math.Pow(1-min(float64(slot.Shape[1])/float64(slot.IDLimit), 1), float64(slot.Shape[0]))
		}
		if slot.IsWeights() {
			weights += float64(slot.Bytes())
		} else {
			others += float64(slot.Bytes())
		}
	}
	return weights * share, others
}

// measure returns the median time of one op.
func (t *timer) measure(ctx context.Context, request capability.Request, slots []job.Slot) (microseconds float64, err error) {
	pilot, err := t.sample(ctx, request, slots, 1, 1)
	if err != nil || t.device.Info().Simulated {
		return pilot, err
	}
	rotated, others := traffic(slots)
	if rotated == 0 {
		rotated = others
	}
	ops := min(max(math.Ceil(float64(t.options.RotateBytes)/rotated), minOps), maxOps)
	ops = max(min(ops, math.Floor(float64(longRecording.Microseconds())/pilot)), 1)
	return t.sample(ctx, request, slots, int(ops), t.options.Samples)
}

func (t *timer) sample(ctx context.Context, request capability.Request, slots []job.Slot, ops, samples int) (_ float64, err error) {
	var ids arena
	defer func() { err = errors.Join(err, ids.close()) }()
	operands, err := t.operands(slots, ops, &ids)
	if err != nil {
		return 0, err
	}
	recording, err := t.stream.Record(func() error {
		for i := range operands {
			if err := t.stream.Run(request, &operands[i]); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, recording.Close()) }()

	took, err := t.replay(ctx, recording, 1) // warms up, and tells how many replays make a sample
	if err != nil || ops == 1 && samples == 1 && took > longRecording {
		return float64(took.Nanoseconds()) / 1e3, err
	}
	replays := 1
	if ops > 1 {
		replays += int(sampleTime / max(took, time.Microsecond))
	}
	var times []float64
	for start := time.Now(); len(times) < samples && (len(times) < 3 || time.Since(start) < caseTime); {
		if took, err = t.replay(ctx, recording, replays); err != nil {
			return 0, err
		}
		times = append(times, float64(took.Nanoseconds())/1e3/float64(replays*ops))
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

func (t *timer) replay(ctx context.Context, recording *ggmlcap.Recording, count int) (time.Duration, error) {
	start := time.Now()
	var err error
	for ; count > 0 && err == nil; count-- {
		err = recording.Replay()
	}
	err = errors.Join(err, t.stream.Wait(context.WithoutCancel(ctx)))
	return time.Since(start), errors.Join(err, ctx.Err())
}

// operands gives each op the next copy of the weights, and its own ids, inputs and outputs.
// Inputs and outputs repeat only after twice the bytes of a rotation.
func (t *timer) operands(slots []job.Slot, ops int, ids *arena) ([]ggmlcap.Operands, error) {
	needs, stacks := map[arenaKey]uint64{}, 0
	for _, slot := range slots {
		switch {
		case slot.IsWeights():
			stacks++
		case slot.IDLimit != 0:
			if err := t.drawIDs(slot, ops, ids); err != nil {
				return nil, err
			}
		default:
			needs[arenaOf(slot)] += arith.RoundUp(slot.Bytes(), viewAlignment)
		}
	}
	span := min(2*t.options.RotateBytes, t.device.Target().Limits.BufferBytes)
	for key, need := range needs {
		if t.arenas[key] == nil {
			t.arenas[key] = &arena{}
		}
		if err := t.arenas[key].reserve(t.device, key, max(need, min(need*uint64(ops), span))); err != nil {
			return nil, err
		}
	}

	all := make([]ggmlcap.Operands, ops)
	for op := range all {
		for key, need := range needs {
			t.arenas[key].begin(need)
		}
		for _, slot := range slots {
			var err error
			switch operands := &all[op]; {
			case slot.IsWeights():
				copies := int(max(arith.RoundUp(t.options.RotateBytes, slot.Bytes())/slot.Bytes(), 1))
				copies = int(arith.RoundUp(uint64(min(copies, maxOps)), uint64(stacks)))
				weights := [...]**ggmlcap.Weights{routing.W: &operands.W, routing.W2: &operands.W2}[slot.Operand]
				*weights, err = t.weights.get(t.device, slot.Stack, (op*stacks+int(slot.Operand))%copies, copies)
			case slot.IDLimit != 0:
				operands.Buffers[slot.Operand], err = ids.take(slot.Bytes())
			default:
				operands.Buffers[slot.Operand], err = t.arenas[arenaOf(slot)].take(slot.Bytes())
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

func (t *timer) drawIDs(slot job.Slot, ops int, ids *arena) (err error) {
	step := int(arith.RoundUp(slot.Bytes(), viewAlignment) / 4)
	all := make([]uint32, step*ops)
	for op := range ops {
		copy(all[op*step:], synth.IDs(uint32(slot.Shape[0]), uint32(slot.Shape[1]), slot.IDLimit, uint64(op)))
	}
	ids.buffer, err = ggmlcap.Upload(t.device, all)
	return err
}
