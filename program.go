package ggmlcap

import (
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

// maxPrograms bounds a stream's cache, which prompts of ever new lengths would otherwise grow for good.
const maxPrograms = 4096

// program is an executable plan whose kernels are compiled.
type program struct {
	capability.Program
	request  capability.Request
	prepared []backend.Prepared
	// bound lists the buffers that the launches bind, each once.
	bound       []routing.Operand
	weightCount int
	// takesScratch says that the caller may give ExpertCounts and ExpertRows, whether or not the route uses them.
	takesScratch bool
	// takesEmpty marks the tensors that the request describes. They may be given a buffer even if they have no values.
	takesEmpty [routing.OperandCount]bool
	onCPU      bool
}

// programCache finds programs by their main sizes, because a whole request is slow to hash.
type programCache struct {
	bySize map[mainSizes][]*program
	count  int
}

type mainSizes struct {
	m, n, k      uint32
	weights      ggml.Type
	tensorValues uint64
}

func (c *programCache) get(request *capability.Request, device *Device) (*program, error) {
	in := &request.Invocation
	key := mainSizes{in.M, in.N, in.K, request.Type, in.Norm.X.Shape.Count() + in.Gemm.A.Shape.Count()<<20 + in.Gemm.B.Shape.Count()}
	for _, cached := range c.bySize[key] {
		if cached.request == *request {
			return cached, nil
		}
	}
	compiled, err := device.compile(*request)
	if err != nil {
		return nil, err
	}
	if c.count%maxPrograms == 0 {
		c.bySize = map[mainSizes][]*program{}
	}
	c.bySize[key], c.count = append(c.bySize[key], compiled), c.count+1
	return compiled, nil
}

func (d *Device) compile(request capability.Request) (*program, error) {
	plan := d.Plan(request)
	if !plan.Executable {
		return nil, plan.Err()
	}
	entrypoint := request.Invocation.Entrypoint
	compiled := &program{
		Program:      plan.Device.Program,
		request:      request,
		weightCount:  int(plan.WeightBufferCount),
		takesScratch: entrypoint == capability.ExpertPooled || entrypoint == capability.ExpertPooledPair,
		onCPU:        plan.Device.CPUFallback != "",
	}
	for operand := range routing.OperandCount {
		compiled.takesEmpty[operand] = !plan.Operand(operand).Shape.IsZero()
	}
	if compiled.onCPU {
		return compiled, nil
	}
	seen := [routing.OperandCount]bool{routing.W: true, routing.W2: true}
	for i := range compiled.Launches {
		launch := &compiled.Launches[i]
		prepared, err := d.executor.Prepare(launch)
		if err != nil {
			return nil, err
		}
		compiled.prepared = append(compiled.prepared, prepared)
		for _, binding := range launch.Bindings {
			if !seen[binding.Operand] {
				seen[binding.Operand], compiled.bound = true, append(compiled.bound, binding.Operand)
			}
		}
	}
	compiled.Operands[routing.Faults] = routing.FaultBytes
	return compiled, nil
}
