package job

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/internal/tensor"
	"github.com/ggmlcap/ggmlcap/routing"
)

// DefaultSample keeps the reference cheaper than the op that it judges.
var DefaultSample = reference.Sample{Rows: 16, Cols: 64}

// Job is a request with its tensors.
type Job struct {
	Request capability.Request
	Plan    capability.Plan
	// Backend picks the numeric contract.
	Backend routing.Backend
	Slots   []Slot
	// Tensors holds the inputs, and after Run the outputs.
	Tensors [routing.OperandCount]tensor.Tensor

	// Sent is what the driver was given, and Time that of the fastest run.
	Sent []routing.Dispatch
	Time time.Duration

	runner *Runner
	// gaussian says that all inputs are from seeds, so that the limit on the relative L2 error applies. Trained rows
	// share directions, and an input nearly orthogonal to those gives small outputs with errors of the usual size.
	gaussian bool
}

// Outputs lists the slots that the op writes.
func (j *Job) Outputs() []Slot {
	return slices.DeleteFunc(slices.Clone(j.Slots), func(slot Slot) bool { return !slot.IsOutput() })
}

// Run runs the op on outputs filled with NaN, then repeats it for a better time while that fits the budget.
func (j *Job) Run(ctx context.Context, budget time.Duration) (err error) {
	operands := &ggmlcap.Operands{}
	defer func() {
		for _, buffer := range operands.Buffers {
			if buffer != (ggmlcap.Buffer{}) {
				err = errors.Join(err, buffer.Close())
			}
		}
	}()
	for _, slot := range j.Slots {
		if slot.IsOutput() {
			j.Tensors[slot.Operand] = tensor.Tensor{Type: slot.Type, Shape: slot.Shape, Data: bytes.Repeat([]byte{0xff}, int(slot.Bytes()))}
		}
		switch {
		case !slot.IsWeights():
			if operands.Buffers[slot.Operand], err = ggmlcap.Upload(j.runner.device, j.Tensors[slot.Operand].Data); err != nil {
				return err
			}
		case slot.Operand == routing.W:
			operands.W = j.runner.weights[0].resident
		default:
			operands.W2 = j.runner.weights[1].resident
		}
	}
	if err := j.measure(ctx, operands, budget); err != nil {
		return err
	}
	for _, slot := range j.Outputs() {
		if err := ggmlcap.Read(operands.Buffers[slot.Operand], j.Tensors[slot.Operand].Data); err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) measure(ctx context.Context, operands *ggmlcap.Operands, budget time.Duration) error {
	stream := j.runner.stream
	queue := func() error { return stream.Run(j.Request, operands) }
	once := func() (time.Duration, error) {
		start := time.Now()
		if err := queue(); err != nil {
			return 0, err
		}
		err := stream.Wait(context.WithoutCancel(ctx))
		return time.Since(start), errors.Join(err, ctx.Err())
	}
	// Recording compiles the kernels without running them, which keeps that out of the time.
	if j.Plan.Device.CPUFallback == "" {
		recording, err := stream.Record(queue)
		if err != nil {
			return err
		}
		if err := recording.Close(); err != nil {
			return err
		}
	}

	j.Sent = nil
	err := stream.Observe(func(dispatch routing.Dispatch) { j.Sent = append(j.Sent, dispatch) })
	if err == nil {
		j.Time, err = once()
	}
	err = errors.Join(err, stream.Observe(nil))
	for spent := j.Time; err == nil && spent+j.Time < budget; {
		var took time.Duration
		took, err = once()
		spent, j.Time = spent+took, min(j.Time, took)
	}
	return err
}

// Expect returns the reference of each output.
func (j *Job) Expect(sample reference.Sample) ([]*reference.Expected, error) {
	family, err := familyOf(j.Request.Invocation.Entrypoint)
	if err != nil {
		return nil, err
	}
	return family.expect(j, sample)
}

// ErrWrong marks a run that was not as planned, or not within the numeric contract.
var ErrWrong = errors.New("wrong result")

// Check runs a request on the given inputs and Gaussian ones for the rest, and judges it.
func (r *Runner) Check(ctx context.Context, request capability.Request, given map[string]Source, sample reference.Sample,
	budget time.Duration,
) (*Job, Verdict, error) {
	sources, err := Seeded(request, given)
	if err != nil {
		return nil, Verdict{}, err
	}
	job, err := r.Prepare(request, sources)
	if err == nil {
		err = job.Run(ctx, budget)
	}
	if err != nil {
		return nil, Verdict{}, err
	}
	verdict, err := job.Judge(sample)
	return job, verdict, err
}

// Verdict is how a job's run compares with its plan and the reference.
type Verdict struct {
	// RelativeL2 and ShareOfBound are those of the worst output.
	RelativeL2, ShareOfBound float64
	// Fault is nil if the run was as planned and within the numeric contract.
	Fault error
	// Expected is the reference of each output.
	Expected []*reference.Expected
}

// Judge compares the last run with the plan and the reference. No output, sampled or not, may be left NaN.
func (j *Job) Judge(sample reference.Sample) (Verdict, error) {
	expected, err := j.Expect(sample)
	if err != nil {
		return Verdict{}, err
	}
	verdict := Verdict{Expected: expected}
	if !slices.Equal(j.Sent, j.Plan.Device.Launches) {
		verdict.Fault = fmt.Errorf("%w: the launches sent are %v, and those planned %v", ErrWrong, j.Sent, j.Plan.Device.Launches)
	}
	for i, slot := range j.Outputs() {
		values, err := j.Tensors[slot.Operand].Floats()
		if err != nil {
			return Verdict{}, err
		}
		report := expected[i].Compare(values)
		verdict.RelativeL2, verdict.ShareOfBound = max(verdict.RelativeL2, report.RelativeL2), max(verdict.ShareOfBound, report.Worst)
		fault := report.Err()
		if j.gaussian {
			fault = report.GaussianErr()
		}
		if at := firstNotFinite(values); fault == nil && at >= 0 {
			fault = fmt.Errorf("row %d, column %d is %v", at/expected[i].Width, at%expected[i].Width, values[at])
		}
		if fault != nil && verdict.Fault == nil {
			verdict.Fault = fmt.Errorf("%w in %s: %w", ErrWrong, slot.Name, fault)
		}
	}
	return verdict, nil
}

func firstNotFinite(values []float32) int {
	const exponent = 0x7f800000
	return slices.IndexFunc(values, func(value float32) bool { return math.Float32bits(value)&exponent == exponent })
}
