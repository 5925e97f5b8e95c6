package main

import (
	"maps"
	"slices"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// census returns one launch of each kernel that the Metal planner picks, sorted by name. It asks the
// oracle about each kind of request, since only the planner knows which instantiations exist.
func census() []routing.Launch {
	found := map[string]routing.Launch{}
	questions := requests()
	for _, target := range tunedTargets() {
		for _, request := range questions {
			if plan := capability.AnswerFor(request, &target); plan.Executable {
				for _, launch := range plan.Device.Program.Launches {
					found[launch.Kernel.String()] = launch
				}
			}
		}
	}
	var launches []routing.Launch
	for _, name := range slices.Sorted(maps.Keys(found)) {
		launches = append(launches, found[name])
	}
	return launches
}

// tunedTargets has a target for each set of features, untuned and with each choice of each knob.
func tunedTargets() []routing.Target {
	var targets []routing.Target
	add := func(target routing.Target) {
		if slices.ContainsFunc(targets, func(known routing.Target) bool { return slices.Equal(known.Features, target.Features) }) {
			return
		}
		targets = append(targets, target)
		// Knobs act on different kernels, so they can all turn at once.
		for choice := range mostCandidates(capability.Knobs(&target)) {
			target.Tuned = map[string]uint32{}
			for _, knob := range capability.Knobs(&target) {
				target.Tuned[knob.Name] = knob.Candidates[choice%len(knob.Candidates)]
			}
			targets = append(targets, target)
		}
	}
	for _, target := range capability.Targets() {
		// A device keeps the features that pass their probes, which are listed from the plainest.
		for count := 0; target.Backend == routing.Metal && count <= len(target.Features); count++ {
			reduced := target
			reduced.Features = target.Features[:count]
			add(reduced)
		}
	}
	return targets
}

func mostCandidates(knobs []routing.Knob) (most int) {
	for _, knob := range knobs {
		most = max(most, len(knob.Candidates))
	}
	return most
}

func tensorRequests() (all []capability.Request) {
	for _, values := range []ggml.Type{ggml.F32, ggml.F16, ggml.BF16} {
		square := routing.Tensor{Type: values, Shape: routing.NewDims(512, 512)}
		norm, gemm := capability.NewTensorRequest(capability.RMSNorm), capability.NewTensorRequest(capability.MatMul)
		norm.Invocation.Norm.X, norm.Invocation.Norm.Scale, norm.Invocation.Norm.Axis = square, square, 0
		all = append(all, norm)
		shape := &gemm.Invocation.Gemm
		for _, rows := range []uint32{1, 9, 2048} {
			for _, shape.TransB = range []bool{false, true} {
				shape.A, shape.B = routing.Tensor{Type: values, Shape: routing.NewDims(rows, 512)}, square
				all = append(all, gemm)
			}
		}
	}
	return all
}

func requests() []capability.Request {
	contrary := routing.Policy{
		DenseDecodeMvExt: true, ExpertQ8_0MvNr2: true, ExpertMmThreshold: 4,
		DenseTensorMm: routing.ForceSimd, ExpertTensorMm: routing.ForceSimd,
	}
	all := tensorRequests()
	for _, entrypoint := range capability.WeightEntrypoints() {
		for _, weights := range ggml.WeightTypes() {
			stack, err := ggml.NewStack(weights, 8, 4096, 1024)
			if err != nil {
				continue
			}
			for _, tokens := range []uint32{1, 2, 4, 8, 9, 33, 2048} {
				request := capability.NewRequest(capability.Invoke(entrypoint, stack, tokens), weights)
				for _, request.Routing = range []routing.Policy{routing.DefaultPolicy(), contrary} {
					for _, request.Options = range []routing.Options{{}, {BatchInvariant: true}} {
						all = append(all, request)
					}
				}
			}
		}
	}
	return all
}
