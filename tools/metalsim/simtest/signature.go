package simtest

// Parameter is a buffer or the threadgroup memory of a kernel, as the compiler sees it.
type Parameter struct {
	Name string
	// Space is "device", "device const", "constant" or "threadgroup".
	Space       string
	Index, Size int
	// Fields are those of a struct that is taken by reference.
	Fields []Field
}

// Field is a member of an argument struct that is no struct itself.
type Field struct {
	// Path has a dot after each enclosing member.
	Path string
	// Number is "natural", "integer", "real" or "other".
	Number       string
	Offset, Size int
}

// Signature compiles a source that has one kernel. The version is spelled as in __METAL_VERSION__.
func (s *Sim) Signature(source string, version int) []Parameter {
	var parameters []Parameter
	s.decode(s.library.signature(source, int32(version)), &parameters)
	return parameters
}
