package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/routing"
)

// worthwhile is the speed-up over the planner's own rule that a candidate must show, so that noise tunes nothing.
const worthwhile = 1.03

// Trial is one candidate of a knob.
type Trial struct {
	Knob  string `json:"knob"`
	Value uint32 `json:"value"`
	// Speedup is the geometric mean over the planner's own rule, or 0 if the candidate did not run.
	Speedup float64 `json:"speedup"`
	Chosen  bool    `json:"chosen"`
	Error   string  `json:"error,omitzero"`
}

// Tuner measures a device's knobs, one after another.
type Tuner struct {
	// Config opens the device. Its target is the one to tune, and must be set.
	Config  ggmlcap.Config
	Options Options
	// Shapes are the dense products to time. Each knob sets their token count.
	Shapes []Shape
}

// Tune returns the tuned target and what was tried.
func (t *Tuner) Tune(ctx context.Context) (*routing.Target, []Trial, error) {
	target := t.Config.Target.Clone()
	target.Tuned = map[string]uint32{}
	var trials []Trial
	for _, knob := range capability.Knobs(&target) {
		baseline, err := t.time(ctx, &target, knob)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", knob.Name, err)
		}
		first := len(trials)
		for _, value := range knob.Candidates {
			candidate := target.Clone()
			candidate.Tuned = map[string]uint32{knob.Name: value}
			maps.Copy(candidate.Tuned, target.Tuned)
			trial := Trial{Knob: knob.Name, Value: value, Speedup: 1}
			if !slices.Equal(t.launches(&candidate, knob), t.launches(&target, knob)) {
				took, err := t.time(ctx, &candidate, knob)
				if trial.Speedup = baseline / took; err != nil {
					trial.Speedup, trial.Error = 0, err.Error()
				}
			}
			if ctx.Err() != nil {
				return nil, nil, ctx.Err()
			}
			trials = append(trials, trial)
			t.Options.Progress()
		}
		if best := fastest(trials[first:]); best != nil {
			best.Chosen, target.Tuned[knob.Name] = true, best.Value
		}
	}
	return &target, trials, nil
}

// fastest returns the best trial, if it is worthwhile.
func fastest(trials []Trial) (best *Trial) {
	for i, trial := range trials {
		if trial.Speedup >= worthwhile && (best == nil || trial.Speedup > best.Speedup) {
			best = &trials[i]
		}
	}
	return best
}

func (t *Tuner) cases(knob routing.Knob) (cases []Case) {
	for _, shape := range t.Shapes {
		shape.M = knob.Tokens
		cases = append(cases, Case{Shape: shape})
	}
	return cases
}

// launches spells all that the cases would send, arguments too, so that a candidate that changes nothing is not timed.
func (t *Tuner) launches(target *routing.Target, knob routing.Knob) (texts []string) {
	for _, timed := range t.cases(knob) {
		if request, err := timed.request(t.Options.Settings); err == nil {
			texts = append(texts, fmt.Sprint(capability.AnswerFor(request, target).Device.Program.Launches))
		}
	}
	return texts
}

// time returns the geometric mean of the cases' times.
func (t *Tuner) time(ctx context.Context, target *routing.Target, knob routing.Knob) (float64, error) {
	config, options := t.Config, t.Options
	config.Target, options.Progress = target, nil
	device, err := ggmlcap.Open(config)
	if err != nil {
		return 0, err
	}
	results, err := Run(ctx, device, t.cases(knob), options)
	var logs float64
	for _, result := range results {
		logs, err = logs+math.Log(result.Microseconds), errors.Join(err, result.Err)
	}
	return math.Exp(logs / float64(len(results))), errors.Join(err, device.Close())
}
