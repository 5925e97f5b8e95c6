package mslc

import (
	"slices"
	"strings"
	"text/scanner"
)

// Words of C++ that Metal leaves out, and its function qualifiers, which are not names.
var missingWords = strings.Fields(`asm catch double dynamic_cast fragment goto main new noexcept object_data ray_data
	register thread_local threadgroup_imageblock throw try typeid vertex virtual wchar_t`)

// The only reserved names that a source may use. The rest would reach into clang or the shim.
var reservedWords = strings.Fields(`__attribute__ __always_inline__ __restrict __restrict__
	__builtin_huge_valf __builtin_nanf primitives_by_metalsim`)

// checkWords applies the rules that need no syntax tree.
func checkWords(all tokens, version int) error {
	for i, word := range all {
		switch text := word.text; {
		case word.kind != scanner.Ident || slices.Contains(reservedWords, text):
		case slices.Contains(missingWords, text), text == "delete" && !all.startsWith(i-1, "="):
			return word.errorf("'%s' is not allowed in Metal", text)
		case text == "kernel" && !all.startsWith(i+1, "[") && !all.startsWith(i+1, "]") && (i+1 == len(all) || all[i+1].kind != scanner.Ident):
			return word.errorf("'kernel' is a qualifier, not a name")
		case all.startsWith(i, "long", "long"):
			return word.errorf("'long long' is not allowed in Metal")
		case strings.HasPrefix(text, "__") || strings.Contains(strings.ToLower(text), "metalsim"):
			return word.errorf("'%s' is no part of Metal", text)
		case slices.Contains(bfloatTypes, strings.TrimRight(text, "234")) && version < 310:
			return word.errorf("'%s' needs language version 3.1", text)
		}
	}
	return nil
}

var bfloatTypes = []string{"bfloat", "packed_bfloat", "simdgroup_bfloat8x8"}
