// Package mslc compiles Metal Shading Language to a shared object that the stand-in can run.
package mslc

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/cache"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/clang"
)

// Headers holds what the preprocessor includes and the shim of Metal's library.
//
//go:embed include shim
var Headers embed.FS

// Options are the choices that change a compilation.
type Options struct {
	Arch string
	// Version is the language version as __METAL_VERSION__ spells it, such as 310.
	Version int
	// FastMath lets the optimizer reorder arithmetic and assume that it is finite.
	FastMath bool
	// FastFunctions makes the functions of metal::fast the default ones.
	FastFunctions bool
	// Checked adds the instrumentation of ASan and UBSan, whose calls the stand-in answers.
	Checked bool
	// Rules identifies this package's own code, so that a source is judged again when that changes.
	Rules string
}

var dialect = []string{
	"-cl-std=clc++2021", "-cl-no-stdinc", "-nostdinc", "-fdeclspec", "-cl-single-precision-constant",
	"-Xclang", "-cl-ext=-cl_khr_fp64,-__opencl_c_fp64",
	"-Werror=unknown-attributes", "-Werror=return-type", "-Werror=uninitialized", "-Werror=array-bounds",
	"-Werror=c++20-extensions", "-Werror=c++23-extensions", "-Werror=c99-designator", "-Werror=division-by-zero",
	"-Wno-duplicate-decl-specifier", "-Wno-pass-failed", "-Wno-unused", "-Wno-psabi", "-Wno-unused-command-line-argument",
	"-ferror-limit=8", "-fno-caret-diagnostics",
	"-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions", "-fno-rtti",
}

// Every access becomes a call, and only the stack has shadow memory, so ASan's own runtime is not needed.
var instrumentation = []string{
	"-DMETALSIM_CHECKED", "-gline-tables-only", "-ftrivial-auto-var-init=pattern", "-fno-sanitize-link-runtime",
	"-fsanitize=address,undefined", "-fno-sanitize=function,vptr,pointer-overflow,null,object-size", "-fno-sanitize-recover=all",
	"-fsanitize-address-use-after-return=never", "-fno-sanitize-address-use-after-scope",
	"-fno-sanitize-address-globals-dead-stripping", "-fno-sanitize-address-use-odr-indicator",
	"-mllvm", "-asan-instrumentation-with-call-threshold=0", "-mllvm", "-asan-force-dynamic-shadow",
	"-mllvm", "-asan-guard-against-version-mismatch=0", "-mllvm", "-asan-use-stack-safety", "-mllvm", "-asan-opt-same-temp=0",
	"-mllvm", "-asan-instrument-atomics=0",
}

func (o Options) flags() []string {
	flags := append(slices.Clone(dialect), "-O2")
	if o.Checked {
		flags = append(flags, instrumentation...)
	}
	if o.FastMath {
		flags = append(flags, "-ffast-math")
	}
	if o.FastFunctions {
		flags = append(flags, "-DMETALSIM_FAST_FUNCTIONS")
	}
	return flags
}

const objectName = "kernels.so"

// Compile returns the path of the shared object for a source. An error holds the diagnostics.
func Compile(source string, options Options) (string, error) {
	compiler, err := clang.Find(options.Arch)
	if err != nil {
		return "", err
	}
	key := cache.Key(compiler.Identity, fmt.Sprint(options), source)
	folder, err := cache.Folder("source", key, func(folder string) error {
		object, err := build(compiler, source, options)
		if err != nil {
			return err
		}
		return os.Link(object, filepath.Join(folder, objectName))
	})
	return filepath.Join(folder, objectName), err
}

func build(compiler *clang.Compiler, source string, options Options) (string, error) {
	headers, headersKey, err := cache.Files("headers", Headers)
	if err != nil {
		return "", err
	}
	flags := options.flags()
	setting := cache.Key(compiler.Identity, headersKey, fmt.Sprint(flags))
	precompiled, err := cache.Folder("shim", setting, func(folder string) error {
		_, err := compiler.Run("", append(flags, "-x", "clcpp", "-fsyntax-only", "-Xclang", "-emit-pch",
			"-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", filepath.Join(headers, "shim", "prelude.h"),
			"-Xclang", "-o", "-Xclang", filepath.Join(folder, "prelude.pch"))...)
		return err
	})
	if err != nil {
		return "", err
	}
	flags = append(flags, "-include-pch", filepath.Join(precompiled, "prelude.pch"), "-x", "clcpp", "-")

	preprocessed, err := compiler.Run("#line 1 \"program_source\"\n"+source, "-E", "-x", "c++", "-undef", "-nostdinc", "-Werror",
		"-I", filepath.Join(headers, "include"), fmt.Sprint("-D__METAL_VERSION__=", options.Version), "-D__METAL__", "-")
	if err != nil {
		return "", err
	}
	translated, all, err := translate(preprocessed, options.Version)
	if err != nil {
		return "", err
	}
	tree, err := compiler.Run(translated, append(flags, "-fsyntax-only", "-Xclang", "-ast-dump=json")...)
	if err != nil {
		return "", err
	}
	if err := checkTree(tree, all); err != nil {
		return "", err
	}
	folder, err := cache.Folder("object", cache.Key(setting, translated), func(folder string) error {
		_, err := compiler.Run(translated, append(flags, "-shared", "-nostdlib", "-fuse-ld=lld", "-Wl,--threads=1",
			"-o", filepath.Join(folder, objectName))...)
		return err
	})
	return filepath.Join(folder, objectName), err
}

// translate turns preprocessed MSL into the shim's dialect, in which the tokens keep their offsets.
func translate(preprocessed []byte, version int) (string, tokens, error) {
	// In an unnamed namespace, a function that no kernel calls is checked but costs no code generation.
	const opening = "namespace {\n"
	source := append([]byte(opening), preprocessed...)
	all := tokenize(string(source))[len(tokenize(opening)):]
	if err := checkWords(all, version); err != nil {
		return "", nil, err
	}
	kernels, err := takeKernels(all, source)
	if err != nil {
		return "", nil, err
	}
	return string(source) + "}\n" + entryPoints(kernels, all), all, nil
}
