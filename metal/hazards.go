package metal

// hazards remembers what the launches since the last barrier read and write.
type hazards struct {
	read, written []region
	// busy says that there are such launches, and exclusive that one of them may touch anything.
	busy, exclusive bool
}

func (h *hazards) reset() { *h = hazards{read: h.read[:0], written: h.written[:0]} }

// needBarrier admits a launch, and reports whether a barrier must come before it.
func (h *hazards) needBarrier(launch *prepared, regions []region) bool {
	conflict := h.exclusive || launch.exclusive && h.busy
	for i, access := range launch.accesses {
		conflict = conflict || access != unordered && regions[i].overlapsAny(h.written) ||
			access == writing && regions[i].overlapsAny(h.read)
	}
	if conflict {
		h.reset()
	}
	h.busy, h.exclusive = true, launch.exclusive
	for i, access := range launch.accesses {
		switch access {
		case reading:
			h.read = append(h.read, regions[i])
		case writing:
			h.written = append(h.written, regions[i])
		}
	}
	return conflict
}

func (r region) overlapsAny(others []region) bool {
	for _, other := range others {
		if r.buffer == other.buffer && r.start < other.end && other.start < r.end {
			return true
		}
	}
	return false
}
