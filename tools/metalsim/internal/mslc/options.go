package mslc

import "slices"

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
}

var dialect = []string{
	"-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-nostdinc", "-fdeclspec", "-cl-single-precision-constant",
	"-Xclang", "-cl-ext=+all,-cl_khr_fp64,-__opencl_c_fp64",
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
