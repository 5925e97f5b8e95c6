package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/msl"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/mslc"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

var everyKernel = flag.Bool("every-kernel", os.Getenv("CI") == "true", "judge all instantiations, not one for each parameter value")

var allLaunches = sync.OnceValue(census)

// sample keeps the launches that bring a new trait.
func sample(traits func(routing.Kernel) []string) []routing.Launch {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(allLaunches()), func(launch routing.Launch) bool {
		before := len(seen)
		for _, trait := range traits(launch.Kernel) {
			seen[trait] = true
		}
		return len(seen) == before
	})
}

func assemble(t *testing.T, kernel routing.Kernel) (text string, version int) {
	t.Helper()
	source, err := msl.Assemble(kernel)
	require.NoError(t, err)
	return source.Text, int(source.Language>>16*100 + source.Language&0xffff*10)
}

func TestCensusReachesEveryKernelFile(t *testing.T) {
	files, err := filepath.Glob("../../../msl/*.metal")
	require.NoError(t, err)
	var want, got []string
	for _, file := range files {
		want = append(want, strings.TrimSuffix(filepath.Base(file), ".metal"))
	}
	for _, launch := range sample(func(kernel routing.Kernel) []string { return []string{kernel.Name} }) {
		got = append(got, launch.Kernel.Name)
	}
	require.NotEmpty(t, want)
	require.ElementsMatch(t, want, got)
}

func TestKernelsCompileStrictly(t *testing.T) {
	simtest.Path(t)
	launches := sample(func(kernel routing.Kernel) []string {
		if *everyKernel {
			return []string{kernel.String()}
		}
		traits := []string{kernel.Name}
		for _, parameter := range kernel.Parameters {
			if parameter.Name == "type" {
				traits = append(traits, parameter.Value)
			} else {
				traits = append(traits, fmt.Sprint(kernel.Name, parameter))
			}
		}
		return traits
	})
	t.Logf("judging %d of %d instantiations", len(launches), len(allLaunches()))
	for _, launch := range launches {
		t.Run(launch.Kernel.String(), func(t *testing.T) {
			t.Parallel()
			text, version := assemble(t, launch.Kernel)
			require.NoError(t, mslc.Check(text, mslc.Options{Arch: runtime.GOARCH, Version: version}))
		})
	}
}

// The stand-in holds each dispatch's sizes against its kernel. Only here are the fields and the writes compared.
func TestPlannedArgumentsMatchSignatures(t *testing.T) {
	sim := simtest.New(t, simtest.Config{})
	for _, launch := range sample(func(kernel routing.Kernel) []string { return []string{kernel.Name} }) {
		t.Run(launch.Kernel.Name, func(t *testing.T) {
			parameters := slices.DeleteFunc(sim.Signature(assemble(t, launch.Kernel)), func(p simtest.Parameter) bool { return p.Space == "threadgroup" })
			require.Len(t, parameters, len(launch.Bindings)+1)
			for _, parameter := range parameters {
				if parameter.Index < len(launch.Bindings) {
					// The fault words are only stored to atomically, which needs no barrier.
					if binding := launch.Bindings[parameter.Index]; binding.Operand != routing.Faults {
						assert.Equal(t, binding.Writes, parameter.Space == "device", "whether %s is written", parameter.Name)
					}
					continue
				}
				arguments := reflect.TypeOf(launch.Arguments)
				require.EqualValues(t, parameter.Size, arguments.Size())
				require.NotEmpty(t, parameter.Fields)
				for _, field := range parameter.Fields {
					assert.NoError(t, matchField(field, arguments))
				}
			}
		})
	}
}

// matchField finds the Go field at an MSL field's offset. Names are compared without case and underscores,
// a blank one matches any, and a Go array stands for a struct of like members.
func matchField(field simtest.Field, host reflect.Type) error {
	offset, path := uintptr(field.Offset), strings.Split(strings.ReplaceAll(field.Path, "_", ""), ".")
	for ; host.Kind() == reflect.Struct; path = path[1:] {
		members := reflect.VisibleFields(host)
		found := slices.IndexFunc(members, func(m reflect.StructField) bool { return offset-m.Offset < m.Type.Size() })
		if found < 0 || len(path) == 0 || members[found].Name != "_" && !strings.EqualFold(members[found].Name, path[0]) {
			return fmt.Errorf("%v has no field like %s at its offset, %d", host, field.Path, field.Offset)
		}
		offset, host = offset-members[found].Offset, members[found].Type
	}
	size := host.Size()
	if host.Kind() == reflect.Array {
		host = host.Elem()
	}
	prefix := map[string]string{"natural": "uint", "integer": "int", "real": "float"}[field.Number]
	if prefix == "" || !strings.HasPrefix(host.Kind().String(), prefix) || offset%host.Size() != 0 ||
		uintptr(field.Size) != size && uintptr(field.Size) != host.Size() {
		return fmt.Errorf("%s is a %s number of %d bytes, and in Go a %v", field.Path, field.Number, field.Size, host.Kind())
	}
	return nil
}

func TestMismatchedFieldsAreFound(t *testing.T) {
	fields := simtest.New(t, simtest.Config{}).Signature(`struct Size { uint rows, cols; }; struct Args { Size size; float scale; };
		kernel void run(constant Args& args [[buffer(0)]]) {}`, 240)[0].Fields
	type size struct{ Rows, Cols uint32 }
	matches := func(arguments any) bool {
		return !slices.ContainsFunc(fields, func(field simtest.Field) bool { return matchField(field, reflect.TypeOf(arguments)) != nil })
	}
	require.True(t, matches(struct {
		Size  size
		Scale float32
	}{}))
	require.False(t, matches(struct {
		Size  struct{ Cols, Rows uint32 }
		Scale float32
	}{}))
	require.False(t, matches(struct {
		Size  size
		Scale uint32
	}{}))
}

func TestSourcesAreWrittenByLanguageVersion(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, writeSources(folder))
	written := 0
	for _, standard := range []string{"macos-metal2.4", "metal4.0"} {
		files, err := os.ReadDir(filepath.Join(folder, standard))
		require.NoError(t, err)
		written += len(files)
	}
	require.Len(t, allLaunches(), written)
}
