//go:build !noasm

package kernel

import "github.com/klauspost/cpuid/v2"

func vectorSets() []*Set {
	switch {
	case !cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C):
		return nil
	case !cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512DQ, cpuid.AVX512VL, cpuid.AVX512VNNI):
		return []*Set{avx2}
	default:
		return []*Set{avx2, avx512}
	}
}
