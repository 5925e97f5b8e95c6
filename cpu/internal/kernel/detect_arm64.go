//go:build !noasm

package kernel

import "github.com/klauspost/cpuid/v2"

func vectorSets() []*Set {
	if cpuid.CPU.Supports(cpuid.ASIMDDP) {
		return []*Set{neon}
	}
	return nil
}
