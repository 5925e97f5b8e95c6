package receipts

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// Options say how receipts are replayed.
type Options struct {
	// PlanOnly asks only the planner, and opens no device.
	PlanOnly bool
	// Device chooses the device. A receipt from that same device runs under its recorded target.
	Device ggmlcap.Config
	// DataDir holds the files that inputs name. If it is empty, the working directory and the receipt's own are tried.
	DataDir string
	// MaxSlowdown is how many times its recorded time an op may take on the same device model, or 0 for any.
	MaxSlowdown float64
	// Update rewrites a receipt with what is found now, unless that is a refusal or a wrong result.
	Update bool
}

// Status is how a replay ended.
type Status string

// The statuses. Failed is a receipt that could not be replayed.
const (
	Passed  Status = "passed"
	Differs Status = "differs"
	Updated Status = "updated"
	Failed  Status = "failed"
)

// Outcome is what the replay of one receipt found.
type Outcome struct {
	Path        string       `json:"path"`
	Status      Status       `json:"status"`
	Differences []Difference `json:"differences,omitempty"`
	// Notes are changes that are no fault, and checks that did not apply.
	Notes []string `json:"notes,omitempty"`
	// Cause is the text of Err, which is set if the status is Failed.
	Cause   string  `json:"cause,omitzero"`
	Err     error   `json:"-"`
	Seconds float64 `json:"seconds"`
}

// Replayer replays receipts. One goroutine uses it at a time.
type Replayer struct {
	options Options
	devices devices
}

// NewReplayer opens the device, unless only plans are replayed.
func NewReplayer(options Options) (*Replayer, error) {
	replayer := &Replayer{options: options, devices: devices{config: options.Device}}
	if !options.PlanOnly {
		var err error
		if replayer.devices.own, err = openRecorder(options.Device); err != nil {
			return nil, err
		}
	}
	return replayer, nil
}

// Device returns the device that receipts run on, or nil if only plans are replayed.
func (r *Replayer) Device() *ggmlcap.Device {
	if r == nil || r.devices.own == nil {
		return nil
	}
	return r.devices.own.device
}

// Close closes the device.
func (r *Replayer) Close() error {
	if r == nil {
		return errNoReplayer
	}
	return r.devices.close()
}

var errNoReplayer = fmt.Errorf("%w: the replayer did not come from NewReplayer", ggmlcap.ErrInvalid)

// Prepare compiles the kernels of receipt files on all cores, which makes their first replays faster.
func (r *Replayer) Prepare(paths []string) {
	if r.Device() == nil {
		return
	}
	var requests []capability.Request
	for _, path := range paths {
		if receipt, err := Load(path); err == nil {
			requests = append(requests, receipt.Request)
		}
	}
	job.Precompile(r.Device(), requests)
}

// Replay replays one receipt file.
func (r *Replayer) Replay(ctx context.Context, path string) Outcome {
	start := time.Now()
	run := replay{Replayer: r, Path: path, Status: Passed}
	switch err := errors.Join(run.run(ctx), run.diffErr); {
	case err != nil:
		run.Status, run.Err, run.Cause = Failed, err, err.Error()
	case run.Status != Updated && len(run.Differences) > 0:
		run.Status = Differs
	}
	run.Seconds = time.Since(start).Seconds()
	return run.Outcome
}

// replay is the work on one receipt.
type replay struct {
	*Replayer
	Outcome
	receipt *Receipt
	diffErr error
}

func (r *replay) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *replay) differ(field string, recorded, now any) {
	r.Differences = append(r.Differences, Difference{field, fmt.Sprint(recorded), fmt.Sprint(now)})
}

func (r *replay) compare(field string, recorded, now any) {
	differences, err := diff(field, recorded, now)
	r.Differences, r.diffErr = append(r.Differences, differences...), errors.Join(r.diffErr, err)
}

func (r *replay) comparePlans(recorded, now Plan) {
	recordedLaunches, launches := recorded.Launches, now.Launches
	recorded.Launches, now.Launches = nil, nil
	r.compare("plan", recorded, now)
	r.compareLaunches("plan.launches", recordedLaunches, launches)
}

// compareLaunches shows only the first that differ, since an op may have thousands.
func (r *replay) compareLaunches(field string, recorded, now []routing.Dispatch) {
	const mostShown = 16
	at := func(launches []routing.Dispatch, i int) any {
		if i < len(launches) {
			return launches[i]
		}
		return struct{}{}
	}
	differing := 0
	for i := range max(len(recorded), len(now)) {
		if i < min(len(recorded), len(now)) && recorded[i] == now[i] {
			continue
		}
		if differing++; differing <= mostShown {
			r.compare(fmt.Sprintf("%s.%d", field, i), at(recorded, i), at(now, i))
		}
	}
	if differing > mostShown {
		r.note("%d more of %s differ", differing-mostShown, field)
	}
}

func (r *replay) run(ctx context.Context) (err error) {
	if r.Replayer == nil || !r.options.PlanOnly && r.Device() == nil {
		return errNoReplayer
	}
	if r.receipt, err = Load(r.Path); err != nil {
		return err
	}
	receipt := r.receipt
	plan := capability.AnswerFor(receipt.Request, &receipt.Target)
	if !plan.Executable {
		r.differ("plan.route", receipt.Plan.Route, plan.Err())
		return nil
	}
	r.comparePlans(receipt.Plan, summarize(&plan))
	if receipt.Stale {
		r.note("its measurements are stale, and were not compared: update it on its device")
	} else if !slices.Equal(receipt.Launches, receipt.Plan.Launches) {
		r.compareLaunches("launches", receipt.Launches, plan.Device.Launches)
	}
	if receipt.Error.ShareOfBound > 1 {
		r.differ("error.share_of_bound", receipt.Error.ShareOfBound, "at most 1")
	}
	if !r.options.PlanOnly {
		return r.onDevice(ctx)
	}
	if !r.options.Update || len(r.Differences) == 0 {
		return nil
	}
	receipt.Plan, receipt.Stale = summarize(&plan), true
	return r.save(receipt)
}

func (r *replay) save(receipt *Receipt) error {
	r.Status = Updated
	return receipt.Save(r.Path)
}

func (r *replay) onDevice(ctx context.Context) error {
	receipt := r.receipt
	recorder, sameModel, err := r.devices.forReceipt(receipt)
	if err != nil {
		return err
	}
	info := recorder.device.Info()
	if r.options.Update && (recorder.device.Target().Backend != receipt.Target.Backend || info.Simulated && !receipt.Device.Simulated) {
		return fmt.Errorf("it is from %s, and an update on %s would lose that: update it there, or only its plan", receipt.Device.Name, info.Name)
	}
	folders := []string{r.options.DataDir}
	if r.options.DataDir == "" {
		folders = slices.Compact([]string{".", filepath.Dir(r.Path)})
	}
	if err := recorder.checkSize(receipt.Request, sourcesOf(receipt.Inputs)); err != nil {
		return err
	}
	sources, err := recorder.locate(receipt.Inputs, folders)
	if err != nil {
		return err
	}
	var budget time.Duration
	if r.options.Update {
		budget = timeBudget
	}
	now, ran, err := recorder.measure(ctx, receipt.Request, sources, budget)
	if _, refused := errors.AsType[*routing.Refusal](err); refused || errors.Is(err, job.ErrWrong) {
		r.differ("outputs", "a right result", err)
		return nil
	} else if err != nil {
		return err
	}

	if now.Plan.Route != receipt.Plan.Route || !slices.Equal(now.Launches, receipt.Plan.Launches) {
		r.note("%s takes %s by %s, and %s took %s by %s",
			info.Name, now.Plan.Route, kernels(now.Launches), receipt.Device.Name, receipt.Plan.Route, kernels(receipt.Plan.Launches))
	}
	sameSoftware := info.Driver == receipt.Device.Driver && info.Compiler == receipt.Device.Compiler
	switch {
	case receipt.Stale:
	case slices.ContainsFunc(receipt.Launches, cudaplan.IsLibraryCall):
		r.note("cuBLASLt picks its own algorithm, so held to the numeric contract and not to the bits")
		err = r.compareSamples(ran)
	case sameModel && sameSoftware:
		r.compareBits(now)
	default:
		r.note("another device, driver or compiler, so held to the numeric contract and not to the bits")
		err = r.compareSamples(ran)
	}
	if err == nil && r.options.MaxSlowdown > 0 {
		err = r.compareTime(ctx, ran, sameModel && !receipt.Stale)
	}
	if err != nil || !r.options.Update {
		return err
	}
	now.Inputs = receipt.Inputs
	return r.save(now)
}

func kernels(launches []routing.Dispatch) (names []string) {
	for _, launch := range launches {
		names = append(names, launch.Kernel)
	}
	return slices.Compact(names)
}

func (r *replay) compareBits(now *Receipt) {
	before := len(r.Differences)
	r.compare("outputs", r.receipt.Outputs, now.Outputs)
	// The reference's own last bits may move a rounded figure by one digit.
	near := func(a, b float64) bool { return math.Abs(a-b) <= 0.02*max(a, b) }
	if recorded := r.receipt.Error; !near(recorded.RelativeL2, now.Error.RelativeL2) || !near(recorded.ShareOfBound, now.Error.ShareOfBound) {
		r.compare("error", recorded, now.Error)
	}
	if now.Device.KernelHash != r.receipt.Device.KernelHash && len(r.Differences) == before {
		r.note("the kernel source has changed, and the bits have not")
	}
}

// compareSamples holds the recorded values to today's reference, under the contract of the device that gave them.
func (r *replay) compareSamples(ran *job.Job) error {
	recorded := *ran
	recorded.Backend = r.receipt.Target.Backend
	expected, err := recorded.Expect(judgedSample)
	if err != nil {
		return err
	}
	for i, slot := range ran.Outputs() {
		samples := r.receipt.Outputs[slot.Name].Samples
		if want := min(samplesKept, len(expected[i].Values)); len(samples) != want {
			r.differ("outputs."+slot.Name+".samples", len(samples), want)
		}
		for j, sample := range samples {
			field := fmt.Sprintf("outputs.%s.samples.%d", slot.Name, j)
			if want, bound, ok := expected[i].At(sample.Index); !ok {
				r.differ(field+".index", sample.Index, "not one that is sampled")
			} else if math.Abs(float64(sample.Value)-want) > bound {
				r.differ(field+".value", sample.Value, fmt.Sprintf("%.7g within %.2g", want, bound))
			}
		}
	}
	return nil
}

func (r *replay) compareTime(ctx context.Context, ran *job.Job, sameModel bool) error {
	if !sameModel {
		r.note("its time is from another device model or is stale, and was not compared")
		return nil
	}
	limit := r.receipt.Microseconds * r.options.MaxSlowdown
	fastest := ran.Time
	// A busy machine gets longer to show one fast run.
	for _, budget := range []time.Duration{timeBudget, 20 * timeBudget} {
		if err := ran.Run(ctx, budget); err != nil {
			return err
		}
		if fastest = min(fastest, ran.Time); float64(fastest.Nanoseconds())/1e3 <= limit {
			return nil
		}
	}
	r.differ("us", r.receipt.Microseconds, threeDigits(float64(fastest.Nanoseconds())/1e3))
	return nil
}
