package conformance

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/routing"
)

// referenceBudget is the most multiplications that the reference does before it takes a sample.
const referenceBudget = 1 << 26

// trial is one request with its inputs on the host. A test may change the inputs before it runs.
type trial struct {
	t       *testing.T
	device  *ggmlcap.Device
	request capability.Request
	plan    capability.Plan
	product *routing.Product
	sizes   routing.OperandBytes
	inputs  reference.Inputs
	// gaussian says that the limit on the relative L2 error applies.
	gaussian bool
}

// planTrial returns a trial with no inputs yet.
func planTrial(t *testing.T, device *ggmlcap.Device, request capability.Request) *trial {
	t.Helper()
	plan := device.Plan(request)
	must(t, plan.Err())
	program := plan.Device.Program
	return &trial{t: t, device: device, request: request, plan: plan, product: program.Product, sizes: program.Operands}
}

func (s *suite) newTrial(t *testing.T, device *ggmlcap.Device, request capability.Request) *trial {
	t.Helper()
	tr := planTrial(t, device, request)
	tr.drawWeights(s.Seed)
	tr.drawBuffers(s.Seed)
	return tr
}

func (tr *trial) drawWeights(seed uint64) {
	tr.inputs.W = synth.Blocks(tr.product.Weights, seed)
	if tr.product.Pair != routing.Single {
		tr.inputs.W2 = synth.Blocks(tr.product.Weights, seed+1)
	}
}

func (tr *trial) drawBuffers(seed uint64) {
	in, product := &tr.inputs, tr.product
	for operand, values := range tr.floatInputs() {
		*values = synth.Gaussian(int(tr.sizes[operand]/4), seed+uint64(operand))
	}
	switch {
	case product.Form == routing.Gather:
		in.IDs = synth.IDs(product.Tokens, 1, product.Weights.Rows, seed)
	case product.Form == routing.Experts:
		in.IDs = synth.IDs(product.Tokens, product.TopK, product.Weights.Matrices, seed)
	case product.Input == routing.Permuted:
		in.X, in.PermutedX = nil, synth.BF16(synth.Gaussian(int(tr.sizes[routing.X]/2), seed))
	case tr.request.Invocation.Strided:
		tr.poisonGaps()
	}
	tr.gaussian = true
}

func (tr *trial) floatInputs() map[routing.Operand]*[]float32 {
	in := &tr.inputs
	return map[routing.Operand]*[]float32{
		routing.X: &in.X, routing.X2: &in.X2, routing.Bias: &in.Bias, routing.Bias2: &in.Bias2,
		routing.Scale: &in.Scale, routing.Scale2: &in.Scale2,
	}
}

// inputRow returns the K values of a batched input.
func (tr *trial) inputRow(x []float32, batch, token uint32) []float32 {
	return x[(uint64(batch)*tr.product.BatchBytes+uint64(token)*tr.product.RowBytes)/4:][:tr.product.Weights.Cols]
}

// poisonGaps puts NaN between the rows of a strided input.
func (tr *trial) poisonGaps() {
	poisoned := slices.Repeat([]float32{float32(math.NaN())}, len(tr.inputs.X))
	for batch := range tr.product.Weights.Matrices {
		for token := range tr.product.Tokens {
			copy(tr.inputRow(poisoned, batch, token), tr.inputRow(tr.inputs.X, batch, token))
		}
	}
	tr.inputs.X = poisoned
}

// verify runs the request, and judges it.
func (tr *trial) verify() (outputs [][]float32) {
	tr.t.Helper()
	outputs = tr.run()
	tr.judge(outputs)
	return outputs
}

// run runs the request on a new stream, checks the launches and the guards, and returns Y and any Y2.
func (tr *trial) run() (outputs [][]float32) {
	tr.t.Helper()
	staged := tr.stage()
	must(tr.t, tr.send(newStream(tr.t, tr.device), staged))
	return staged.outputs()
}

func newStream(t *testing.T, device *ggmlcap.Device) *ggmlcap.Stream {
	t.Helper()
	stream, err := device.NewStream()
	must(t, err)
	closeAtEnd(t, stream)
	return stream
}

// send runs the request and waits. It fails the test if the launches sent are not those planned.
func (tr *trial) send(stream *ggmlcap.Stream, staged *staging) error {
	tr.t.Helper()
	var sent []routing.Dispatch
	must(tr.t, stream.Observe(func(dispatch routing.Dispatch) { sent = append(sent, dispatch) }))
	if err := stream.Run(tr.request, &staged.Operands); err != nil {
		return err
	}
	err := stream.Wait(context.Background())
	if err == nil && !slices.Equal(sent, tr.plan.Device.Launches) {
		tr.t.Fatalf("sent %v, but planned %v", sent, tr.plan.Device.Launches)
	}
	if err != nil {
		return fmt.Errorf("%w; %s", err, tr.kernels())
	}
	return nil
}

func (tr *trial) kernels() string {
	var names []string
	for _, launch := range tr.plan.Device.Launches {
		names = append(names, launch.Kernel)
	}
	return fmt.Sprint(slices.Compact(names))
}

func (tr *trial) contract() reference.Contract {
	if tr.plan.Device.CPUFallback != "" {
		return reference.ContractFor(routing.CPU, tr.product.Weights, routing.Options{Exact: true})
	}
	return reference.ContractFor(tr.device.Target().Backend, tr.product.Weights, tr.request.Options)
}

func (tr *trial) judge(outputs [][]float32) {
	tr.t.Helper()
	var sample reference.Sample
	if stack := tr.product.Weights; tr.product.Form != routing.Gather &&
		tr.product.OutputRows()*uint64(stack.Rows)*uint64(stack.Cols) > referenceBudget {
		sample = reference.Sample{Rows: 48, Cols: 96}
	}
	expected, err := reference.Product(tr.product, &tr.inputs, tr.contract(), sample)
	must(tr.t, err)
	for i, output := range outputs {
		tr.compare(routing.Y+routing.Operand(i), expected[i], output)
	}
}

func (tr *trial) compare(operand routing.Operand, expected *reference.Expected, output []float32) {
	tr.t.Helper()
	report := expected.Compare(output)
	err := report.Err()
	if tr.gaussian {
		err = report.GaussianErr()
	}
	// The reference may have taken a sample, but every output must have been written.
	isNaN := func(value float32) bool { return value != value }
	if first := slices.IndexFunc(output, isNaN); first >= 0 {
		err = fmt.Errorf("%d of %d outputs are NaN, first at row %d, column %d, with bits %#x (%#x is unwritten)",
			len(output)-len(slices.DeleteFunc(slices.Clone(output), isNaN)), len(output),
			first/expected.Width, first%expected.Width, math.Float32bits(output[first]), unwritten)
	}
	if err != nil {
		tr.t.Fatalf("%v: %v; %s", operand, err, tr.kernels())
	}
}

// sameBits fails the test unless got and want are identical.
func sameBits(t *testing.T, what string, got, want []float32) {
	t.Helper()
	first, count := -1, 0
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) {
			if count++; first < 0 {
				first = i
			}
		}
	}
	if count > 0 {
		t.Fatalf("%s: %d of %d outputs differ, first at %d: %.9g for %.9g", what, count, len(want), first, got[first], want[first])
	}
}
