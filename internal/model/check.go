package model

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/routing"
)

// timeBudget lets an op that is over at once be timed again, with its weights paged in.
const timeBudget = 2 * time.Millisecond

// Checked is one op of one tensor, run and judged.
type Checked struct {
	Tensor string    `json:"tensor"`
	Kind   Kind      `json:"kind"`
	Type   ggml.Type `json:"type"`
	Shape  []uint64  `json:"shape"`
	Bytes  uint64    `json:"bytes"`
	Step
	// The two errors are absent if they are not finite.
	RelativeL2   *float64 `json:"relative_l2,omitzero"`
	ShareOfBound *float64 `json:"share_of_bound,omitzero"`
	Microseconds float64  `json:"us"`
	Passed       bool     `json:"passed"`
	Failure      string   `json:"failure,omitzero"`
	Note         string   `json:"note,omitzero"`

	Role string `json:"-"`
}

// Checker runs each weight tensor of a model file by its planned routes.
type Checker struct {
	Device   *ggmlcap.Device
	Path     string
	Tokens   []uint32
	Settings job.Settings
	Sample   reference.Sample
	// Done is called after each op, with what ran.
	Done func(checked *Checked, request capability.Request, sources map[string]job.Source) error
}

// Check judges each use at each token count. A refusal or a wrong result fails its op, and the rest go on.
// Any other error ends the check, and is returned with the ops before it.
func (c *Checker) Check(ctx context.Context, uses []Use) (results []Checked, err error) {
	runner, err := job.NewRunner(c.Device)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()
	var requests []capability.Request
	for i := range uses {
		for _, tokens := range c.Tokens {
			requests = append(requests, uses[i].Request(tokens, c.Settings))
		}
	}
	job.Precompile(c.Device, requests)
	for i := range uses {
		for _, tokens := range c.Tokens {
			checked, err := c.checkOp(ctx, runner, &uses[i], tokens)
			if err != nil {
				return results, fmt.Errorf("tensor %q at %d tokens: %w", uses[i].Tensor.Name, tokens, err)
			}
			results = append(results, checked)
		}
	}
	return results, nil
}

func (c *Checker) checkOp(ctx context.Context, runner *job.Runner, use *Use, tokens uint32) (Checked, error) {
	tensor, request := use.Tensor, use.Request(tokens, c.Settings)
	plan := c.Device.Plan(request)
	checked := Checked{
		Tensor: tensor.Name, Role: use.Role, Kind: use.Kind, Type: tensor.Type, Shape: tensor.Shape, Bytes: tensor.Bytes,
		Step: newStep(tokens, &plan), Note: use.Note,
	}
	checked.Failure = checked.Refusal
	sources := map[string]job.Source{routing.W.String(): {File: c.Path, Tensor: tensor.Name}}
	if plan.Executable {
		ran, verdict, err := runner.Check(ctx, request, sources, c.Sample, timeBudget)
		if err != nil {
			return Checked{}, err
		}
		checked.Microseconds = float64(ran.Time.Nanoseconds()) / 1e3
		checked.RelativeL2, checked.ShareOfBound = finite(verdict.RelativeL2), finite(verdict.ShareOfBound)
		if checked.Passed = verdict.Fault == nil; !checked.Passed {
			checked.Failure = verdict.Fault.Error()
		}
	}
	return checked, c.Done(&checked, request, sources)
}

func finite(value float64) *float64 {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	return &value
}
