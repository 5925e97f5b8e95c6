package mslc

import (
	"fmt"
	"slices"
	"strings"
)

// entryPoints writes, for each kernel, a function that the stand-in can call, and the description
// of its signature. Each statement is placed on the line of the parameter that it is about.
func entryPoints(kernels []kernel, all tokens) string {
	var entries, description strings.Builder
	for _, k := range kernels {
		var arguments []string
		writef(&description, k.name, `metalsim::metalsim_declare_kernel(signatures, %q, metalsim::Address(&metalsim_enter_%[1]s), %s);`,
			k.name.text, k.maxThreads)
		for i, p := range k.parameters {
			writeAttributeRules(&entries, p, k.parameters[:i])
			arguments = append(arguments, p.argument())
			if p.isBound() {
				writef(&description, p.name, `metalsim::declare<%s>(signatures, %q, %s);`, p.spelling, p.name.text, p.attribute.value)
				writeFields(&description, p, all)
			}
		}
		writef(&entries, k.name, `static void metalsim_enter_%s(const metalsim::Thread* metalsim_thread) { %[1]s(%s); }`,
			k.name.text, strings.Join(arguments, ", "))
	}
	return entries.String() + "__attribute__((no_sanitize(\"address\")))\n" +
		"void metalsim::metalsim_describe(metalsim::Signatures* signatures) {\n" + description.String() + "}\n"
}

func writef(text *strings.Builder, at token, format string, arguments ...any) {
	fmt.Fprintf(text, "# %d %q\n%s\n", at.line, at.file, fmt.Sprintf(format, arguments...))
}

func (p parameter) binding() string {
	return fmt.Sprintf("metalsim::Bound<metalsim::Plain<%s>>", p.spelling)
}

func (p parameter) position() string {
	return fmt.Sprintf("metalsim::Positioned<metalsim::Plain<%s>>", p.spelling)
}

func (p parameter) argument() string {
	switch name := p.attribute.name.text; name {
	case "buffer":
		return fmt.Sprintf("%s::at(metalsim_thread->bindings->buffers[%s])", p.binding(), p.attribute.value)
	case "threadgroup":
		return fmt.Sprintf("%s::at(metalsim_thread->bindings->threadgroup_memory[%s])", p.binding(), p.attribute.value)
	default:
		return fmt.Sprintf("%s::at(metalsim_thread->positions[metalsim::%s])", p.position(), name)
	}
}

// writeAttributeRules leaves the rules to clang, because an index or a type may be any constant expression.
func writeAttributeRules(text *strings.Builder, p parameter, earlier []parameter) {
	rule := func(message, format string, arguments ...any) {
		writef(text, p.name, "static_assert(%s, %q);", fmt.Sprintf(format, arguments...), message)
	}
	name := p.attribute.name.text
	switch {
	case p.isBound():
		rule("the index is out of range", "%s >= 0 && %[1]s < metalsim::%s_slots", p.attribute.value, name)
		rule("the attribute does not suit the address space", "(%s::space == metalsim::Space::threadgroup_memory) == %t",
			p.binding(), name == "threadgroup")
	case slices.Contains(scalarPositions, name):
		rule(name+" is a scalar", "%s::dimensions == 1", p.position())
	}
	for _, other := range earlier {
		switch otherName := other.attribute.name.text; {
		case otherName == name && p.isBound():
			rule("the index is taken by "+other.name.text, "%s != %s", p.attribute.value, other.attribute.value)
		case otherName == name:
			rule(name+" is given twice", "false")
		case slices.Contains(vectorPositions, name) && slices.Contains(vectorPositions, otherName):
			rule("positions must have one dimension", "%s::dimensions == %s::dimensions", p.position(), other.position())
		}
	}
}

// fieldPaths lists the members of a struct, and in place of a member that is a struct, its members.
// It returns nil if the source defines no struct of that name.
func fieldPaths(structName string, all tokens) []string {
	start := 0
	for start < len(all) && !all.startsWith(start, "struct", structName, "{") {
		start++
	}
	if start == len(all) {
		return nil
	}
	var paths []string
	for _, member := range all[start+3 : max(start+3, all.closing(start+2))].split(';') {
		isField := !slices.ContainsFunc(member, func(t token) bool {
			return strings.ContainsRune("({=*:", t.kind) || slices.Contains([]string{"static", "typedef", structName}, t.text)
		})
		if !isField || len(member) < 2 {
			continue
		}
		inner := fieldPaths(member[0].text, all)
		for _, declarator := range member.split(',') {
			if open := slices.IndexFunc(declarator, func(t token) bool { return t.kind == '[' }); open > 0 {
				paths = append(paths, declarator[open-1].text)
			} else if inner == nil && len(declarator) > 0 {
				paths = append(paths, declarator[len(declarator)-1].text)
			} else if len(declarator) > 0 {
				for _, path := range inner {
					paths = append(paths, declarator[len(declarator)-1].text+"."+path)
				}
			}
		}
	}
	return paths
}

// writeFields describes the members of an argument struct, which the parameter must name directly.
func writeFields(text *strings.Builder, p parameter, all tokens) {
	if last := len(p.spelling) - 1; last > 0 && p.spelling[last].kind == '&' {
		structName := p.spelling[last-1].text
		for _, path := range fieldPaths(structName, all) {
			writef(text, p.name, "METALSIM_DECLARE_FIELD(%s, %s);", structName, path)
		}
	}
}
