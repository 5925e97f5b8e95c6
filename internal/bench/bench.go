package bench

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Options say how cases are timed.
type Options struct {
	job.Settings
	// RotateBytes is how many bytes of weights are read before the first are read again.
	RotateBytes uint64
	Samples     int
	// Verify also runs each case once against the reference.
	Verify bool
	// PeerCard is part of the name of the device that the peers were timed on. Only there are they compared.
	PeerCard string
	// Progress is called after each case.
	Progress func()
}

// Result is the time of one case. A figure that is not known is 0.
type Result struct {
	Shape
	Route        routing.Route `json:"route,omitzero"`
	Microseconds float64       `json:"us,omitzero"`
	Floor        float64       `json:"floor_us,omitzero"`
	// BytesPerSecond counts the GGUF bytes of the weights that an op reads, and its inputs and outputs.
	BytesPerSecond float64 `json:"bytes_per_second,omitzero"`
	FlopsPerSecond float64 `json:"flops_per_second,omitzero"`
	// OverGgml is the least time of the peers ggml and ggml-*, over ours. OverBest is that of any peer.
	OverGgml   float64 `json:"speed_over_ggml,omitzero"`
	OverBest   float64 `json:"speed_over_best_peer,omitzero"`
	RelativeL2 float64 `json:"relative_l2,omitzero"`
	Error      string  `json:"error,omitzero"`
	// Err is Error as a value.
	Err error `json:"-"`
}

// Run times each case. One that fails has its error in its result, and the rest go on.
// If the context ends, Run returns its error with the results so far.
func Run(ctx context.Context, device *ggmlcap.Device, cases []Case, options Options) (_ []Result, err error) {
	stream, err := device.NewStream()
	if err != nil {
		return nil, err
	}
	timer := &timer{device: device, stream: stream, options: &options, arenas: map[arenaKey]*arena{}}
	defer func() { err = errors.Join(err, timer.close()) }()
	runner, err := job.NewRunner(device)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()

	var requests []capability.Request
	for _, timed := range cases {
		if request, err := timed.request(options.Settings); err == nil {
			requests = append(requests, request)
		}
	}
	job.Precompile(device, requests)

	results := make([]Result, len(cases))
	for _, i := range byWeights(cases) {
		result := &results[i]
		result.Shape = cases[i].Shape
		if result.Err = result.measure(ctx, timer, runner); result.Err != nil {
			result.Error = result.Err.Error()
		} else if options.PeerCard != "" && strings.Contains(device.Info().Name, options.PeerCard) {
			result.compare(&cases[i])
		}
		if ctx.Err() != nil {
			return slices.DeleteFunc(results, func(r Result) bool { return r.Op == "" || errors.Is(r.Err, ctx.Err()) }), ctx.Err()
		}
		if options.Progress != nil {
			options.Progress()
		}
	}
	return results, nil
}

// byWeights orders cases so that those with the same weights are neighbours.
func byWeights(cases []Case) []int {
	order := make([]int, len(cases))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := cases[i], cases[j]
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(b.N, a.N), cmp.Compare(b.K, a.K), cmp.Compare(b.Experts, a.Experts),
			cmp.Compare(b.M, a.M))
	})
	return order
}

func (s Shape) request(settings job.Settings) (capability.Request, error) {
	build, err := s.builder()
	if err != nil {
		return capability.Request{}, err
	}
	elementType, err := ggml.ParseType(s.Type)
	if err != nil {
		return capability.Request{}, err
	}
	return settings.Apply(build(s, elementType, settings.Policy)), nil
}

func (r *Result) measure(ctx context.Context, timer *timer, runner *job.Runner) error {
	request, err := r.request(timer.options.Settings)
	if err != nil {
		return err
	}
	plan := timer.device.Plan(request)
	if !plan.Executable {
		return plan.Err()
	}
	r.Route = plan.Route
	slots, err := job.Slots(request)
	if err != nil {
		return err
	}
	if err := job.CheckSize(slots, nil, job.MaxBytes); err != nil {
		return err
	}
	if timer.options.Verify {
		if err := r.verify(ctx, runner, request); err != nil {
			return err
		}
	}
	if r.Microseconds, err = timer.measure(ctx, request, slots); err != nil {
		return err
	}
	weights, others := traffic(slots)
	r.BytesPerSecond = (weights + others) / r.Microseconds * 1e6
	if product := plan.Device.Program.Product; product != nil && product.Form != routing.Gather {
		flops := 2 * float64(product.OutputRows()) * float64(r.N) * float64(r.K) * float64(plan.WeightBufferCount)
		r.FlopsPerSecond = flops / r.Microseconds * 1e6
	}
	if gemm := plan.Device.Program.Gemm; gemm != nil {
		r.FlopsPerSecond = 2 * float64(plan.OutputShape.Count()) * float64(gemm.K) / r.Microseconds * 1e6
	}
	return nil
}

func (r *Result) verify(ctx context.Context, runner *job.Runner, request capability.Request) error {
	_, verdict, err := runner.Check(ctx, request, nil, job.DefaultSample, 0)
	if err != nil || verdict.Fault != nil {
		return cmp.Or(err, verdict.Fault)
	}
	r.RelativeL2 = verdict.RelativeL2
	return nil
}

func (r *Result) compare(timed *Case) {
	r.Floor = timed.Floor
	for peer, microseconds := range timed.Peers {
		ratio := microseconds / r.Microseconds
		r.OverBest = min(cmp.Or(r.OverBest, ratio), ratio)
		if peer == "ggml" || strings.HasPrefix(peer, "ggml-") {
			r.OverGgml = min(cmp.Or(r.OverGgml, ratio), ratio)
		}
	}
}

// Bandwidth measures how many bytes a second the device reads, by one-token products of large F32 weights.
func Bandwidth(ctx context.Context, device *ggmlcap.Device, options Options) (uint64, error) {
	const cols = 8192
	options.Verify, options.Progress = false, nil
	rows := uint32(min(max(options.RotateBytes/(4*cols), 1), 1<<16))
	options.RotateBytes *= 2
	results, err := Run(ctx, device, []Case{{Op: "mul_mat", Type: "F32", M: 1, N: rows, K: cols}}, options)
	if err != nil {
		return 0, err
	}
	return uint64(results[0].BytesPerSecond), results[0].Err
}
