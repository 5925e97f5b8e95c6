package metalplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// MaxWork bounds the Work of one launch, and of one command buffer. macOS kills work that holds up the display for
// long; at an M1's nominal rate, this many multiply-adds take under a tenth of a second.
const MaxWork = 1 << 36

// maxLaunches bounds the launches into which one kernel's grid is cut.
const maxLaunches = 1 << 14

// builder collects the launches and the workspace of a schedule.
type builder struct {
	target   *routing.Target
	schedule routing.Schedule
	err      error
}

// reserve returns a binding of fresh workspace.
func (b *builder) reserve(bytes uint64) routing.Binding {
	const alignment = 256
	offset := b.schedule.WorkspaceBytes
	b.schedule.WorkspaceBytes += arith.RoundUp(bytes, alignment)
	return routing.Binding{Operand: routing.Workspace, Offset: offset}
}

// add appends a launch whose Work is that of one threadgroup. A grid past MaxWork or the target's limit is cut into
// boxes, and arguments is asked for the arguments of each.
func (b *builder) add(launch routing.Launch, arguments func(origin) any) {
	whole, groupWork := launch.Grid, launch.Work
	var box, cuts [3]uint32
	room, count := max(MaxWork/max(groupWork, 1), 1), uint64(1)
	for axis, groups := range whole {
		cuts[axis] = arith.CeilDiv(groups, uint32(min(room, uint64(b.target.Limits.Grid[axis]))))
		box[axis] = arith.CeilDiv(groups, cuts[axis])
		cuts[axis] = arith.CeilDiv(groups, box[axis])
		room, count = room/uint64(box[axis]), routing.SaturatingMul(count, uint64(cuts[axis]))
	}
	if count > maxLaunches {
		b.err = routing.Refuse(routing.InvalidDimensions,
			"%v would take %d launches short enough for Metal's watchdog, and the limit is %d: send fewer tokens",
			launch.Kernel, count, maxLaunches)
		return
	}
	for number := range uint32(count) {
		var start origin
		launch.Work = groupWork
		for axis := range whole {
			start[axis], number = number%cuts[axis]*box[axis], number/cuts[axis]
			launch.Grid[axis] = min(box[axis], whole[axis]-start[axis])
			launch.Work *= uint64(launch.Grid[axis])
		}
		launch.Arguments = arguments(start)
		b.schedule.Launches = append(b.schedule.Launches, launch)
	}
}

// helperThreads sizes the threadgroups of kernels that take up to four SIMD-groups.
func (b *builder) helperThreads() uint32 { return min(max(b.target.Limits.Threads/32, 1), 4) * 32 }

func (b *builder) finish() (routing.Schedule, error) {
	if b.err != nil {
		return routing.Schedule{}, b.err
	}
	return b.schedule, nil
}

// geometry rounds threadgroup memory up to the 16 bytes that Metal demands.
func geometry(grid [3]uint32, threads, sharedBytes uint32) routing.Geometry {
	return routing.Geometry{Grid: grid, Threads: [3]uint32{threads, 1, 1}, SharedBytes: arith.RoundUp(sharedBytes, 16)}
}

func reads(operand routing.Operand) routing.Binding { return routing.Binding{Operand: operand} }

func writes(binding routing.Binding) routing.Binding {
	binding.Writes = true
	return binding
}

// unused stands for a buffer that the kernel declares and this op lacks.
var unused = reads(routing.Faults)

// optional binds an operand if the op has it.
func optional(has bool, operand routing.Operand) routing.Binding {
	if has {
		return reads(operand)
	}
	return unused
}
