package capability

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/ggmlcap/ggmlcap/internal/textfile"
	"github.com/ggmlcap/ggmlcap/routing"
)

// TargetFormatVersion is the version of saved targets.
const TargetFormatVersion = 1

const (
	// maxLimitBytes bounds a target's limits and a tensor's span, so that sums of a few sizes cannot overflow.
	maxLimitBytes = 1 << 56
	// maxCores keeps grids that planners derive from the core count within 32 bits.
	maxCores       = 1 << 16
	maxTargetBytes = 1 << 20
)

var errNoTarget = errors.New("the target is nil")

// SavedTarget is the JSON form of a target file.
type SavedTarget struct {
	FormatVersion uint32 `json:"format_version"`
	routing.Target
}

// Targets lists the named targets.
func Targets() []routing.Target {
	var targets []routing.Target
	for _, backend := range []routing.Backend{routing.Metal, routing.CUDA, routing.CPU} {
		targets = append(targets, planners[backend].Targets()...)
	}
	return targets
}

// Knobs lists what can be tuned on a target. An invalid one has nothing.
func Knobs(target *routing.Target) []routing.Knob {
	if checkLimits(target) != nil {
		return nil
	}
	return planners[target.Backend].Knobs(target)
}

// LoadTarget returns the target of that name, or else the one saved at that path.
func LoadTarget(nameOrPath string) (*routing.Target, error) {
	var names []string
	for _, target := range Targets() {
		if target.Name == nameOrPath {
			return &target, nil
		}
		names = append(names, target.Name)
	}
	file, err := os.Open(nameOrPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("target %q is neither a file nor one of %s", nameOrPath, strings.Join(names, ", "))
	}
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	target, err := ReadTarget(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", nameOrPath, err)
	}
	return target, nil
}

// ReadTarget reads and validates a saved target.
func ReadTarget(source io.Reader) (*routing.Target, error) {
	text, err := textfile.Read(source, maxTargetBytes)
	if err != nil {
		return nil, fmt.Errorf("not a saved target: %w", err)
	}
	// The version comes first: a newer file's unknown fields are not what is wrong with it.
	var header struct {
		FormatVersion uint32 `json:"format_version"`
	}
	if err := json.Unmarshal(text, &header); err != nil {
		return nil, fmt.Errorf("not a saved target: %w", err)
	}
	if header.FormatVersion != TargetFormatVersion {
		return nil, fmt.Errorf("format_version is %d, but this release reads targets of version %d", header.FormatVersion, TargetFormatVersion)
	}
	var saved SavedTarget
	if err := json.Unmarshal(text, &saved, json.RejectUnknownMembers(true)); err != nil {
		return nil, fmt.Errorf("not a saved target: %w", err)
	}
	if err := ValidateTarget(&saved.Target); err != nil {
		return nil, err
	}
	return &saved.Target, nil
}

// MarshalTarget returns the contents of a target file.
func MarshalTarget(target *routing.Target) ([]byte, error) {
	if target == nil {
		return nil, errNoTarget
	}
	text, err := json.Marshal(SavedTarget{TargetFormatVersion, *target}, json.Deterministic(true), jsontext.WithIndent("  "))
	return append(text, '\n'), err
}

// ValidateTarget says what is wrong with a target that was written by hand or by another release.
func ValidateTarget(target *routing.Target) error {
	if err := checkLimits(target); err != nil {
		return err
	}
	for _, knob := range Knobs(target) {
		if value, ok := target.Tuned[knob.Name]; ok && !slices.Contains(knob.Candidates, value) {
			return fmt.Errorf("target %q: tuned %s is %d, not one of %v", target.Name, knob.Name, value, knob.Candidates)
		}
	}
	return nil
}

func checkLimits(target *routing.Target) error {
	if target == nil {
		return errNoTarget
	}
	limits := &target.Limits
	var fault string
	switch {
	case planners[target.Backend] == nil:
		fault = fmt.Sprintf("backend is %q, not metal, cuda or cpu", target.Backend)
	case target.Name == "":
		fault = "it has no name"
	case min(limits.BufferBytes, limits.MemoryBytes) == 0 || max(limits.BufferBytes, limits.MemoryBytes) > maxLimitBytes:
		fault = "buffer_bytes and memory_bytes must be from 1 to 2^56"
	case limits.Threads == 0 || slices.Contains(limits.Grid[:], 0):
		fault = "threads and each axis of grid must be at least 1"
	case target.Cores == 0 || target.Cores > maxCores:
		fault = fmt.Sprintf("cores must be from 1 to %d", maxCores)
	default:
		return nil
	}
	return fmt.Errorf("target %q: %s", target.Name, fault)
}
