package mslc

import (
	"slices"
	"text/scanner"
)

// The attributes that give a thread its place. Those that may be vectors must agree in dimension.
var (
	vectorPositions = []string{
		"threadgroup_position_in_grid", "threadgroups_per_grid", "threads_per_threadgroup", "threads_per_grid",
		"thread_position_in_grid", "thread_position_in_threadgroup",
	}
	scalarPositions = []string{
		"simdgroups_per_threadgroup", "threads_per_simdgroup", "thread_index_in_threadgroup",
		"thread_index_in_simdgroup", "simdgroup_index_in_threadgroup",
	}
)

type attribute struct {
	name  token
	value string
}

type parameter struct {
	name      token
	spelling  tokens
	attribute attribute
}

func (p parameter) isBound() bool {
	return p.attribute.name.text == "buffer" || p.attribute.name.text == "threadgroup"
}

type kernel struct {
	name       token
	parameters []parameter
	// maxThreads is the value of max_total_threads_per_threadgroup, or 0.
	maxThreads string
}

// takeKernels reads the entry points, and blanks in source what only Metal can parse of them.
func takeKernels(all tokens, source []byte) ([]kernel, error) {
	var kernels []kernel
	for start := 0; start < len(all); start++ {
		end := start
		for end < len(all) && all[end].kind != ';' && all[end].kind != '{' {
			end++
		}
		head := all[start:end]
		start = end
		if all.startsWith(end, "{") {
			start = all.closing(end)
		}
		if !slices.ContainsFunc(head, func(t token) bool { return t.text == "kernel" }) {
			continue
		}
		found, err := takeKernel(head, source)
		if err != nil {
			return nil, err
		}
		kernels = append(kernels, found)
	}
	return kernels, nil
}

func takeKernel(head tokens, source []byte) (kernel, error) {
	found := kernel{maxThreads: "0"}
	at := 0
	for ; head.startsWith(at, "kernel") || head.startsWith(at, "[", "["); at++ {
		if head[at].kind != '[' {
			continue
		}
		end := head.closing(at)
		for _, given := range attributes(head[at : end+1]) {
			if given.name.text == "max_total_threads_per_threadgroup" {
				found.maxThreads = given.value
			} else if given.name.text != "kernel" {
				return found, given.name.errorf("attribute %s of a kernel is unknown or not modelled", given.name.text)
			}
		}
		at = end
	}
	if !head.startsWith(at, "void") || !head.startsWith(at+2, "(") {
		return found, head[0].errorf("a kernel must be a function that returns void; a template is not modelled")
	}
	head[:at].blank(source)
	// A static kernel is generated once, inside its entry point.
	qualifier := slices.IndexFunc(head, func(t token) bool { return t.text == "kernel" })
	copy(source[head[qualifier].offset:], "static")
	found.name = head[at+1]
	for _, declaration := range head[at+3 : max(at+3, head.closing(at+2))].split(',') {
		taken, err := takeParameter(declaration, found.name, source)
		if err != nil {
			return found, err
		}
		found.parameters = append(found.parameters, taken)
	}
	return found, nil
}

func takeParameter(declaration tokens, kernelName token, source []byte) (parameter, error) {
	open := slices.IndexFunc(declaration, func(t token) bool { return t.kind == '[' })
	given := attributes(declaration[max(open, 0):])
	if open < 2 || declaration[open-1].kind != scanner.Ident || len(given) != 1 {
		return parameter{}, kernelName.errorf("parameter %q of %s needs a name and one attribute", declaration, kernelName.text)
	}
	declaration[open:].blank(source)
	taken := parameter{declaration[open-1], declaration[:open-1], given[0]}
	name := taken.attribute.name
	if taken.isBound() != (taken.attribute.value != "") ||
		!taken.isBound() && !slices.Contains(vectorPositions, name.text) && !slices.Contains(scalarPositions, name.text) {
		return taken, name.errorf("attribute %s is unknown, malformed or not modelled", name.text)
	}
	return taken, nil
}

// attributes reads [[name, name(value)]].
func attributes(list tokens) []attribute {
	if len(list) < 5 || !list.startsWith(0, "[", "[") || list.closing(0) != len(list)-1 {
		return nil
	}
	var found []attribute
	for _, one := range list[2 : len(list)-2].split(',') {
		if len(one) > 0 {
			found = append(found, attribute{one[0], one[1:].String()})
		}
	}
	return found
}
