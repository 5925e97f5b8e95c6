// Package ggml describes GGUF tensor types, decodes their blocks and maps GGUF files.
package ggml

import (
	"fmt"
	"strconv"
	"strings"
)

// Type is a GGUF tensor type id.
type Type uint32

// The live type ids. The gaps are retired ids, which no file may use.
const (
	F32     Type = 0
	F16     Type = 1
	Q4_0    Type = 2
	Q4_1    Type = 3
	Q5_0    Type = 6
	Q5_1    Type = 7
	Q8_0    Type = 8
	Q8_1    Type = 9
	Q2_K    Type = 10
	Q3_K    Type = 11
	Q4_K    Type = 12
	Q5_K    Type = 13
	Q6_K    Type = 14
	Q8_K    Type = 15
	IQ2_XXS Type = 16
	IQ2_XS  Type = 17
	IQ3_XXS Type = 18
	IQ1_S   Type = 19
	IQ4_NL  Type = 20
	IQ3_S   Type = 21
	IQ2_S   Type = 22
	IQ4_XS  Type = 23
	I8      Type = 24
	I16     Type = 25
	I32     Type = 26
	I64     Type = 27
	F64     Type = 28
	IQ1_M   Type = 29
	BF16    Type = 30
	TQ1_0   Type = 34
	TQ2_0   Type = 35
	MXFP4   Type = 39
	NVFP4   Type = 40
	Q1_0    Type = 41
	Q2_0    Type = 42
)

type typeFacts struct {
	name          string
	values, bytes uint32 // per block
	weight        bool
}

var typeTable = [...]typeFacts{
	F32:     {"F32", 1, 4, true},
	F16:     {"F16", 1, 2, true},
	BF16:    {"BF16", 1, 2, true},
	Q4_0:    {"Q4_0", 32, 18, true},
	Q4_1:    {"Q4_1", 32, 20, true},
	Q5_0:    {"Q5_0", 32, 22, true},
	Q5_1:    {"Q5_1", 32, 24, true},
	Q8_0:    {"Q8_0", 32, 34, true},
	Q2_K:    {"Q2_K", 256, 84, true},
	Q3_K:    {"Q3_K", 256, 110, true},
	Q4_K:    {"Q4_K", 256, 144, true},
	Q5_K:    {"Q5_K", 256, 176, true},
	Q6_K:    {"Q6_K", 256, 210, true},
	IQ4_NL:  {"IQ4_NL", 32, 18, true},
	IQ4_XS:  {"IQ4_XS", 256, 136, true},
	IQ1_S:   {"IQ1_S", 256, 50, true},
	IQ1_M:   {"IQ1_M", 256, 56, true},
	IQ2_XXS: {"IQ2_XXS", 256, 66, true},
	IQ2_XS:  {"IQ2_XS", 256, 74, true},
	IQ2_S:   {"IQ2_S", 256, 82, true},
	IQ3_XXS: {"IQ3_XXS", 256, 98, true},
	IQ3_S:   {"IQ3_S", 256, 110, true},
	TQ1_0:   {"TQ1_0", 256, 54, true},
	TQ2_0:   {"TQ2_0", 256, 66, true},
	MXFP4:   {"MXFP4", 32, 17, true},
	NVFP4:   {"NVFP4", 64, 36, true},
	Q1_0:    {"Q1_0", 128, 18, true},
	Q2_0:    {"Q2_0", 64, 18, true},
	Q8_1:    {"Q8_1", 32, 36, false},
	Q8_K:    {"Q8_K", 256, 292, false},
	I8:      {"I8", 1, 1, false},
	I16:     {"I16", 1, 2, false},
	I32:     {"I32", 1, 4, false},
	I64:     {"I64", 1, 8, false},
	F64:     {"F64", 1, 8, false},
}

func (t Type) facts() typeFacts {
	if t >= Type(len(typeTable)) {
		return typeFacts{}
	}
	return typeTable[t]
}

// Live reports whether t is an id that a GGUF file may use today.
func (t Type) Live() bool { return t.facts().values != 0 }

// BlockValues is the number of values in one block, or 0 if t is not live.
func (t Type) BlockValues() uint32 { return t.facts().values }

// BlockBytes is the size of one block, or 0 if t is not live.
func (t Type) BlockBytes() uint32 { return t.facts().bytes }

// IsWeight reports whether a matrix of this type can be multiplied.
func (t Type) IsWeight() bool { return t.facts().weight }

// IsQuantized reports whether t stores its values in blocks.
func (t Type) IsQuantized() bool { return t.facts().values > 1 }

// String returns GGUF's own name for t.
func (t Type) String() string {
	if !t.Live() {
		return "type " + strconv.FormatUint(uint64(t), 10)
	}
	return typeTable[t].name
}

// WeightTypes lists the types that can be multiplied, in id order.
func WeightTypes() []Type {
	var types []Type
	for id, facts := range typeTable {
		if facts.weight {
			types = append(types, Type(id))
		}
	}
	return types
}

var typesByName = func() map[string]Type {
	types := make(map[string]Type)
	for id, facts := range typeTable {
		if facts.values != 0 {
			types[foldName(facts.name)] = Type(id)
		}
	}
	return types
}()

// foldName drops underscores and raises ASCII letters.
func foldName(name string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '_':
			return -1
		case r >= 'a' && r <= 'z':
			return r - 'a' + 'A'
		default:
			return r
		}
	}, name)
}

// ParseType reads the name of a live type, in any letter case and with or without underscores.
func ParseType(name string) (Type, error) {
	if t, ok := typesByName[foldName(name)]; ok {
		return t, nil
	}
	return 0, fmt.Errorf("%w: %q is no GGUF type name, such as Q4_K or F16", ErrType, name)
}

// MarshalText writes GGUF's own name for t.
func (t Type) MarshalText() ([]byte, error) {
	if !t.Live() {
		return nil, fmt.Errorf("%w: %v", ErrType, t)
	}
	return []byte(t.String()), nil
}

// UnmarshalText reads a name as ParseType does.
func (t *Type) UnmarshalText(text []byte) (err error) {
	*t, err = ParseType(string(text))
	return err
}
