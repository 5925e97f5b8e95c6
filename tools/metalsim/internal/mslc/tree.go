package mslc

import (
	"cmp"
	"strings"
)

// A node of clang's syntax tree, as -ast-dump=json writes it.
type node struct {
	ID    string   `json:"id"`
	Kind  string   `json:"kind"`
	Name  string   `json:"name"`
	Place location `json:"loc"`
	Range struct {
		Begin location `json:"begin"`
	} `json:"range"`
	Type struct {
		Written   string `json:"qualType"`
		Desugared string `json:"desugaredQualType"`
	} `json:"type"`
	IsImplicit     bool       `json:"isImplicit"`
	InExplicitCast bool       `json:"isPartOfExplicitCast"`
	IsBraced       bool       `json:"list"`
	StorageClass   string     `json:"storageClass"`
	CastKind       string     `json:"castKind"`
	Bases          []struct{} `json:"bases"`
	Previous       string     `json:"previousDecl"`
	Member         string     `json:"referencedMemberDecl"`
	Referenced     struct {
		ID string `json:"id"`
	} `json:"referencedDecl"`
	Inner []*node `json:"inner"`
}

type location struct {
	Offset    int       `json:"offset"`
	Expansion *location `json:"expansionLoc"`
}

// offset is where the location lies in the translated source, outside any macro.
func (l location) offset() int {
	if l.Expansion != nil {
		return l.Expansion.Offset
	}
	return l.Offset
}

func (n *node) typeName() string { return cmp.Or(n.Type.Desugared, n.Type.Written) }

func (n *node) isFunction() bool {
	switch n.Kind {
	case "FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl":
		return true
	}
	return false
}

func isVector(typeName string) bool {
	template, _, _ := strings.Cut(typeName, "<")
	return strings.HasSuffix(template, "metal::vec")
}

// space is an address space. The generic one is what clang gives a pointer or an object that names none.
type space string

const (
	noSpace      space = ""
	genericSpace space = "generic"
	threadSpace  space = "thread"
)

var spaces = map[string]space{
	"__global_device": "device", "__global": "constant", "__local": "threadgroup", "__private": threadSpace, "__generic": genericSpace,
}

// spaceOf returns the address space of an object of this type, or of what such a pointer points to.
func spaceOf(typeName string) space {
	typeName, _, _ = strings.Cut(typeName, "<")
	typeName, _, _ = strings.Cut(typeName, "*")
	for word := range strings.FieldsSeq(typeName) {
		if found, ok := spaces[word]; ok {
			return found
		}
	}
	return noSpace
}
