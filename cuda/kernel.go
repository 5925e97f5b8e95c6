package cuda

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

const addressBytes = 8

// kernel is a loaded instantiation.
type kernel struct {
	name             string
	module, function uintptr
}

// prepared is a launch but for its addresses.
type prepared struct {
	kernel    *kernel
	geometry  routing.Geometry
	arguments []byte
	// own marks our kernels. They take addresses and arguments as one struct, and wait for the kernel before them.
	own bool
}

type kernelKey struct {
	name, customSource string
	sharedBytes        uint32
	wideCache          bool
}

type kernelLoader = func() (*kernel, error)

func (d *device) Prepare(launch *routing.Launch) (backend.Prepared, error) {
	if call, ok := launch.Arguments.(*cudaplan.LibraryCall); ok {
		return d.prepareLibraryCall(call)
	}
	key := kernelKey{name: launch.Kernel.String(), sharedBytes: launch.SharedBytes}
	key.wideCache = slices.Contains(launch.Kernel.Parameters, routing.Number(cudaplan.WideCacheParameter, 1))
	loaded, err := d.kernel(key, launch.Kernel.Name, func() (string, error) { return sourceOf(launch) })
	if err != nil {
		return nil, err
	}
	arguments, err := binary.Append(nil, binary.LittleEndian, launch.Arguments)
	if err != nil {
		return nil, fmt.Errorf("%w: the arguments of %s: %w", backend.ErrCompile, key.name, err)
	}
	return &prepared{loaded, launch.Geometry, arguments, true}, nil
}

// kernel loads a kernel once, however many goroutines ask for it.
func (d *device) kernel(key kernelKey, entry string, source func() (string, error)) (*kernel, error) {
	loader, _ := d.kernels.LoadOrStore(key, new(sync.OnceValues(func() (*kernel, error) {
		text, err := source()
		if err != nil {
			return nil, fmt.Errorf("%w: %w", backend.ErrCompile, err)
		}
		return d.loadKernel(key, entry, text)
	})))
	loaded, err := (*loader.(*kernelLoader))()
	if err != nil {
		d.kernels.CompareAndDelete(key, loader) // the cause may pass, as a lack of memory does
		return nil, fmt.Errorf("%s: %w", key.name, err)
	}
	return loaded, nil
}

func (d *device) loadKernel(key kernelKey, entry, source string) (*kernel, error) {
	options := compileOptions(d.major, d.minor)
	cubin, err := d.cache.get(append([]string{source, kernelFiles().hash, d.info.Compiler}, options...), func() ([]byte, error) {
		cubin, _, err := d.compiler.compile(source, options)
		return cubin, err
	})
	if err != nil {
		return nil, err
	}
	k := &kernel{name: key.name}
	return k, d.do("loading the kernel", func() status {
		code := d.LoadModule(&k.module, &cubin[0])
		if code != 0 {
			return code
		}
		// Kernels can only overlap on a multiprocessor if they agree on how it divides its memory.
		percentShared := int32(100)
		if key.wideCache {
			percentShared = 10
		}
		if code = d.Function(&k.function, k.module, entry); code == 0 {
			code = cmp.Or(d.SetFunction(k.function, functionMaxDynamicShared, int32(key.sharedBytes)),
				d.SetFunction(k.function, functionSharedCarveout, percentShared))
		}
		if code != 0 {
			d.UnloadModule(k.module)
		}
		return code
	})
}

func (d *device) unloadKernels() (problem error) {
	for _, loader := range d.kernels.Range {
		if k, err := (*loader.(*kernelLoader))(); err == nil {
			problem = cmp.Or(problem, d.do("unloading a kernel", func() status { return d.UnloadModule(k.module) }))
		}
	}
	return problem
}
