package cudaplan

// Try is for experiments.
var Try = map[string]uint32{}

func try(name string, value uint32) uint32 {
	if v, ok := Try[name]; ok {
		return v
	}
	return value
}
