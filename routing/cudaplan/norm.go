package cudaplan

import (
	"math/bits"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// WideCacheParameter, if 1, gives a kernel's multiprocessors first-level cache in place of shared memory, and with it
// room for more loads in flight. Such a kernel cannot overlap its neighbours, so that pays from wideCacheBytes on.
const (
	WideCacheParameter = "wide_cache"
	wideCacheBytes     = 32 << 20
)

type normArguments struct {
	Rows, Width, HasSum, HasMean, HasInverse uint32
	Epsilon, OverflowFactor                  float32
	_                                        uint32
	SkipRows                                 routing.Walk
}

// Norm schedules a norm. The team that takes a row depends on its width and type alone, which makes it batch invariant.
func (Planner) Norm(target *routing.Target, norm *routing.Norm) (routing.Schedule, error) {
	const heldValues, sharedTeamThreads, sumsBytes = 16, 128, 4 * 32 * 8
	run := runOf(norm.Type, uint64(norm.Width))
	runs := norm.Width / run
	mostHeld := heldValues / max(run, 2) // a run takes at least a register
	team := arith.CeilDiv(runs, mostHeld)
	threads := min(arith.RoundUp(team, 32), max(target.Limits.Threads/32, 1)*32, 1024)
	if team = min(powerOfTwoAbove(team), threads); team <= 32 {
		threads = sharedTeamThreads
	}
	held := min(arith.CeilDiv(runs, team), mostHeld)
	blocks := uint64(arith.CeilDiv(norm.Rows, threads/team))
	// Parameters are fetched early if every block has room to run at once even so.
	early := blocks*uint64(threads) <= uint64(target.Cores)*1024>>arith.Flag(norm.Has(routing.Shift)) && threads <= 512

	skip := arith.Flag(norm.Has(routing.Skip)) + arith.Flag(norm.SkipRepeats)
	launch := routing.Launch{
		Kernel: routing.Kernel{Name: "norm_rows", Parameters: []routing.Parameter{
			valueParameter("value", norm.Type), routing.Number("centered", arith.Flag(norm.Centered)), routing.Number("skip", skip),
			valueParameter("scale", norm.ScaleType),
			routing.Number("has_shift", arith.Flag(norm.Has(routing.Shift))), valueParameter("shift", norm.ShiftType),
			routing.Number("has_bias", arith.Flag(norm.Has(routing.Bias))), valueParameter("bias", norm.BiasType),
			routing.Number("run", run), routing.Number("team", team), routing.Number("held", held),
			routing.Number("whole", arith.Flag(runs%(held*team) == 0)), routing.Number("long", arith.Flag(held*team < runs)),
			routing.Number("early", arith.Flag(early)), routing.Number(WideCacheParameter, arith.Flag(norm.Operands[routing.X] >= wideCacheBytes)),
		}},
		Geometry: geometry(blocks, threads, sumsBytes),
		Bindings: norm.Bindings(),
		Arguments: normArguments{
			Rows: norm.Rows, Width: norm.Width, Epsilon: norm.Epsilon, OverflowFactor: routing.NormOverflowFactor, SkipRows: norm.Skip,
			HasSum: arith.Flag(norm.Has(routing.Sum)), HasMean: arith.Flag(norm.Has(routing.Mean)), HasInverse: arith.Flag(norm.Has(routing.InvStd)),
		},
	}
	return routing.Schedule{Launches: []routing.Launch{launch}, BatchInvariant: true}, nil
}

func valueParameter(name string, elementType ggml.Type) routing.Parameter {
	return routing.Parameter{Name: name, Value: elementType.String()}
}

// runOf returns the most values that one load can take, given the or of the counts that must be multiples of it.
func runOf(elementType ggml.Type, counts uint64) uint32 {
	return 1 << bits.TrailingZeros64(counts|routing.OperandAlignment/uint64(elementType.BlockBytes()))
}

// powerOfTwoAbove returns the least that is at least count, which is positive.
func powerOfTwoAbove(count uint32) uint32 { return 1 << bits.Len32(count-1) }
