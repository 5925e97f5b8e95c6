package mslc

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"sort"
	"strings"
	"text/scanner"
)

// inspector applies the rules that Metal has and OpenCL lacks.
type inspector struct {
	all    tokens
	faults []error
	// functions holds the source's own, under the id of each declaration. calls holds the ids that each refers to.
	functions map[string]*node
	calls     map[*node][]string
	defined   []*node
	// objects are the method calls, by method id, on an object outside thread memory.
	objects map[string]*node
}

// checkTree judges the syntax tree of a translated source, whose tokens are given.
func checkTree(dump []byte, all tokens) error {
	var unit node
	if err := json.Unmarshal(dump, &unit, jsontext.AllowDuplicateNames(true)); err != nil {
		return err
	}
	in := inspector{all: all, functions: map[string]*node{}, calls: map[*node][]string{}, objects: map[string]*node{}}
	for _, top := range unit.Inner {
		// What follows the last token is generated.
		if len(all) > 0 && top.Range.Begin.offset() <= all[len(all)-1].offset {
			in.visit(top, nil)
		}
	}
	for id, call := range in.objects {
		if method := in.functions[id]; method != nil {
			in.refuse(call, "method '%s' has no address space, so its object must be in thread memory", method.Name)
		}
	}
	finished := map[*node]bool{}
	for _, function := range in.defined {
		in.findRecursion(function, finished)
	}
	return errors.Join(in.faults[:min(len(in.faults), 8)]...)
}

func (in *inspector) tokenIndex(at location) int {
	return min(sort.Search(len(in.all), func(i int) bool { return in.all[i].offset >= at.offset() }), len(in.all)-1)
}

func (in *inspector) refuse(n *node, format string, arguments ...any) {
	fault := in.all[in.tokenIndex(n.Range.Begin)].errorf(format, arguments...)
	// A template is seen once for each instantiation.
	if !slices.ContainsFunc(in.faults, func(known error) bool { return known.Error() == fault.Error() }) {
		in.faults = append(in.faults, fault)
	}
}

// declares reports whether one of these spellings stands in a declaration before its name.
func (in *inspector) declares(n *node, spellings ...string) bool {
	first := in.tokenIndex(n.Range.Begin)
	// Clang leaves a leading attribute, such as device, out of the range.
	for first > 0 && in.all[first-1].kind == scanner.Ident {
		first--
	}
	return slices.ContainsFunc(in.all[first:max(first, in.tokenIndex(n.Place))], func(t token) bool { return slices.Contains(spellings, t.text) })
}

func (in *inspector) visit(n, function *node) {
	if n.IsImplicit && strings.HasSuffix(n.Kind, "Decl") {
		return
	}
	switch {
	case n.isFunction():
		function = n
		in.define(n)
		result, _, _ := strings.Cut(n.typeName(), "(")
		in.checkPointer(n, result)
	case n.Kind == "VarDecl":
		in.checkVariable(n, function)
		in.checkPointer(n, n.typeName())
	case n.Kind == "ParmVarDecl", n.Kind == "FieldDecl":
		in.checkPointer(n, n.typeName())
	case n.Kind == "NonTypeTemplateParmDecl" && n.typeName() == "auto":
		in.refuse(n, "a template parameter cannot be auto in C++14")
	case n.Kind == "LambdaExpr":
		in.refuse(n, "a lambda is not allowed before Metal 3.2, and is not modelled")
		return
	case len(n.Bases) > 0:
		in.refuse(n, "a derived class is not allowed in Metal")
	case n.IsBraced && len(n.Inner) == 1 && isVector(n.typeName()) && !strings.Contains(n.Inner[0].typeName(), "vec<"):
		in.refuse(n, "one scalar in braces sets only a vector's first component in Metal, which is not modelled")
	case n.CastKind != "" && len(n.Inner) > 0:
		in.checkCast(n, n.Inner[0])
	case n.Kind == "MemberExpr" && len(n.Inner) > 0:
		in.noteCall(function, n.Member, n.Inner[0])
	case n.Kind == "CXXOperatorCallExpr" && len(n.Inner) > 1 && len(n.Inner[0].Inner) > 0:
		if callee := in.functions[n.Inner[0].Inner[0].Referenced.ID]; callee != nil && callee.Kind == "CXXMethodDecl" {
			in.noteCall(function, callee.ID, n.Inner[1])
		}
	case n.Kind == "DeclRefExpr":
		in.calls[function] = append(in.calls[function], n.Referenced.ID)
	}
	for _, child := range n.Inner {
		in.visit(child, function)
	}
}

func (in *inspector) define(function *node) {
	// An instantiation is listed again, without its body, where its template is redeclared.
	if known := in.functions[function.ID]; known != nil && len(function.Inner) == 0 {
		return
	}
	in.functions[function.ID] = function
	if function.Previous != "" {
		in.functions[function.Previous] = function
	}
	in.defined = append(in.defined, function)
}

func (in *inspector) checkVariable(n, function *node) {
	switch {
	case function == nil && !in.declares(n, "constant"):
		in.refuse(n, "program scope variable '%s' must be in the constant address space", n.Name)
	case function != nil && n.StorageClass == "static":
		in.refuse(n, "variable '%s' in a function cannot be static", n.Name)
	}
}

func (in *inspector) checkPointer(n *node, typeName string) {
	lacksSpace := spaceOf(typeName) == genericSpace
	if n.Kind == "VarDecl" && in.declares(n, "auto") {
		lacksSpace = in.declares(n, "*", "&") && !in.declares(n, "device", "constant", "threadgroup", "thread")
	}
	if lacksSpace {
		in.refuse(n, "a pointer or a reference must name its address space")
	}
}

func (in *inspector) checkCast(cast, operand *node) {
	to, from := spaceOf(cast.typeName()), spaceOf(operand.typeName())
	isImplicit := cast.Kind == "ImplicitCastExpr"
	switch {
	case to == genericSpace && !isImplicit:
		in.refuse(cast, "a cast to a pointer or a reference must name its address space")
	case cast.CastKind == "LValueToRValue":
	case to != from && to != noSpace && from != noSpace && to != genericSpace && from != genericSpace:
		in.refuse(cast, "%s memory cannot be cast to %s memory", from, to)
	case isImplicit && !cast.InExplicitCast && cast.CastKind == "FloatingCast" && operand.CastKind == "UserDefinedConversion":
		in.refuse(cast, "bfloat does not convert to half implicitly")
	}
}

// noteCall records the use of a member of an object.
func (in *inspector) noteCall(caller *node, member string, object *node) {
	in.calls[caller] = append(in.calls[caller], member)
	if spaceOf(object.typeName()) != genericSpace {
		return
	}
	for object.Kind == "ImplicitCastExpr" && object.CastKind != "LValueToRValue" && object.CastKind != "ArrayToPointerDecay" {
		object = object.Inner[0]
	}
	if from := spaceOf(object.typeName()); from != noSpace && from != threadSpace && from != genericSpace {
		in.objects[member] = object
	}
}

// findRecursion walks the call graph. In finished, false marks the functions on the current path.
func (in *inspector) findRecursion(function *node, finished map[*node]bool) {
	if done, seen := finished[function]; seen {
		if !done {
			in.refuse(function, "function '%s' is recursive", function.Name)
		}
		return
	}
	finished[function] = false
	for _, id := range in.calls[function] {
		if callee := in.functions[id]; callee != nil {
			in.findRecursion(callee, finished)
		}
	}
	finished[function] = true
}
