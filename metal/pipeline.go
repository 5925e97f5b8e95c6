package metal

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/msl"
	"github.com/ggmlcap/ggmlcap/routing"
)

const simdLanes = 32

// pipelineKey names one of our kernels, or a caller's together with its source.
type pipelineKey struct{ name, source string }

// pipeline is one kernel in a library of its own, so that a kernel that does not compile affects no other.
type pipeline struct {
	name string
	// compiling makes those who want this kernel wait for it, while others compile side by side.
	compiling sync.Mutex
	state     object

	maxThreads, staticBytes uint64
}

// access is what a launch does with a buffer, as far as ordering goes.
type access uint8

const (
	unordered access = iota
	reading
	writing
)

// prepared is a launch, ready to encode.
type prepared struct {
	routing.Geometry
	pipeline  *pipeline
	arguments []byte
	accesses  []access
	// exclusive keeps all other launches from overlapping this one.
	exclusive bool
	work      uint64
}

func (d *device) Prepare(launch *routing.Launch) (backend.Prepared, error) {
	name := launch.Kernel.String()
	ready := &prepared{Geometry: launch.Geometry, work: launch.Work, accesses: make([]access, len(launch.Bindings))}
	for i, binding := range launch.Bindings {
		switch {
		case binding.Operand == routing.W || binding.Operand == routing.W2 || binding.Operand == routing.Faults:
			// Weights never change, and faults are atomic stores that only the host reads.
		case binding.Writes:
			ready.accesses[i] = writing
		default:
			ready.accesses[i] = reading
		}
	}
	if launch.Arguments != nil {
		var err error
		if ready.arguments, err = binary.Append(nil, binary.LittleEndian, launch.Arguments); err != nil {
			return nil, fmt.Errorf("%w: the arguments of %s: %w", backend.ErrCompile, name, err)
		}
	}
	return d.complete(ready, pipelineKey{name: name}, func() (msl.Source, error) { return msl.Assemble(launch.Kernel) })
}

// complete gives a launch its pipeline, if that can take the launch's geometry.
func (d *device) complete(ready *prepared, key pipelineKey, assemble func() (msl.Source, error)) (backend.Prepared, error) {
	p := d.pipeline(key)
	p.compiling.Lock()
	defer p.compiling.Unlock()
	if p.state == 0 {
		source, err := assemble()
		if err != nil {
			return nil, fmt.Errorf("%w: %w", backend.ErrCompile, err)
		}
		if err := d.within(func(m *messenger) error { return p.compile(m, d.id, &source) }); err != nil {
			return nil, err
		}
	}

	// Metal drops a dispatch past its pipeline's limits, and reports nothing.
	threads := routing.SaturatingMul(uint64(ready.Threads[0])*uint64(ready.Threads[1]), uint64(ready.Threads[2]))
	if threads > p.maxThreads {
		return nil, fmt.Errorf("%w: %s needs %d threads a group, and this GPU gives it %d", backend.ErrCompile, p.name, threads, p.maxThreads)
	}
	if shared, limit := p.staticBytes+ready.sharedLength(), d.target.Limits.SharedBytes; shared > uint64(limit) {
		return nil, fmt.Errorf("%w: %s needs %d bytes of threadgroup memory, and this GPU has %d", backend.ErrCompile, p.name, shared, limit)
	}
	ready.pipeline = p
	return ready, nil
}

// sharedLength is the threadgroup memory to ask for, which must be a multiple of 16.
func (p *prepared) sharedLength() uint64 { return arith.RoundUp(uint64(p.SharedBytes), 16) }

func (d *device) pipeline(key pipelineKey) *pipeline {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pipelines[key] == nil {
		d.pipelines[key] = &pipeline{name: key.name}
	}
	return d.pipelines[key]
}

func (p *pipeline) compile(m *messenger, device object, source *msl.Source) error {
	text, functionName := m.newString(source.Text), m.newString(source.Function)
	if text == 0 || functionName == 0 {
		return fmt.Errorf("%w: the source of %s is not UTF-8", backend.ErrCompile, p.name)
	}
	options := newCompileOptions(m, source.Language)
	defer m.release(options)
	library := m.get(device, selNewLibraryWithSource, uintptr(text), uintptr(options), m.errorSlot())
	if library == 0 {
		return m.lastError(backend.ErrCompile, p.name)
	}
	defer m.release(library)
	function := m.get(library, selNewFunctionWithName, uintptr(functionName))
	if function == 0 {
		return fmt.Errorf("%w: the source has no kernel named %q", backend.ErrCompile, source.Function)
	}
	defer m.release(function)
	state := m.get(device, selNewComputePipelineStateWithFunction, uintptr(function), m.errorSlot())
	if state == 0 {
		return m.lastError(backend.ErrCompile, p.name)
	}
	if lanes := m.send(state, selThreadExecutionWidth); source.Simdgroups && lanes != simdLanes {
		m.release(state)
		return fmt.Errorf("%w: %s needs SIMD-groups of %d lanes, and this GPU's have %d", backend.ErrCompile, p.name, simdLanes, lanes)
	}
	p.state = state
	p.maxThreads = uint64(m.send(state, selMaxTotalThreadsPerThreadgroup))
	p.staticBytes = uint64(m.send(state, selStaticThreadgroupMemoryLength))
	return nil
}

// newCompileOptions leaves nothing to the defaults: the language would follow the SDK that the program was linked
// with, and fast math would reorder sums and assume that no value is infinite.
func newCompileOptions(m *messenger, language uint32) object {
	options := m.get(m.class("MTLCompileOptions"), selNew)
	m.send(options, selSetLanguageVersion, uintptr(language))
	if m.understands(options, selSetMathMode) {
		m.send(options, selSetMathMode, mathSafe)
		m.send(options, selSetMathFloatingPointFunctions, functionsPrecise)
	} else {
		m.send(options, selSetFastMathEnabled, 0)
	}
	return options
}
