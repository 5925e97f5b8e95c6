package metalplan

import (
	"strings"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// normArguments is NormArgs in norm_rows.metal.
type normArguments struct {
	SkipRows                                                            routing.Walk
	Origin                                                              origin
	Width, Centered                                                     uint32
	HasSkip, SkipStride, HasBias, HasShift, HasSum, HasMean, HasInverse uint32
	ScaleType, ShiftType, BiasType                                      uint32
	Epsilon, OverflowFactor                                             float32
	_                                                                   uint32
}

// valueCodes are the types as values.h numbers them.
var valueCodes = map[ggml.Type]uint32{ggml.F32: 0, ggml.F16: 1, ggml.BF16: 2}

func valueKernel(name string, values ggml.Type, parameters ...routing.Parameter) routing.Kernel {
	return routing.Kernel{Name: name, Parameters: append([]routing.Parameter{{Name: "value", Value: strings.ToLower(values.String())}}, parameters...)}
}

// Norm schedules a norm. The threads on a row depend on its width alone, which makes it batch invariant.
func (Planner) Norm(target *routing.Target, norm *routing.Norm) (routing.Schedule, error) {
	const threadValues, mostThreads, fan = 16, 256, 16
	threads := 32 * max(min(arith.CeilDiv(norm.Width, 32*threadValues), min(target.Limits.Threads, mostThreads)/32), 1)
	has := func(operand routing.Operand) uint32 { return arith.Flag(norm.Has(operand)) }
	b := builder{target: target, schedule: routing.Schedule{BatchInvariant: true}}
	b.add(routing.Launch{
		Kernel:   valueKernel("norm_rows", norm.Type),
		Geometry: geometry([3]uint32{norm.Rows, 1, 1}, threads, (fan+threads)*8),
		Bindings: norm.Bindings(),
		Work:     uint64(max(norm.Width, threads)) * 4 * memoryWork,
	}, func(start origin) any {
		return normArguments{
			SkipRows: norm.Skip, Origin: start, Width: norm.Width, Centered: arith.Flag(norm.Centered),
			HasSkip: has(routing.Skip), SkipStride: arith.Flag(!norm.SkipRepeats), HasBias: has(routing.Bias), HasShift: has(routing.Shift),
			HasSum: has(routing.Sum), HasMean: has(routing.Mean), HasInverse: has(routing.InvStd),
			ScaleType: valueCodes[norm.ScaleType], ShiftType: valueCodes[norm.ShiftType], BiasType: valueCodes[norm.BiasType],
			Epsilon: norm.Epsilon, OverflowFactor: routing.NormOverflowFactor,
		}
	})
	return b.finish()
}
