// Package receipts records what an op really sent and what came out, and replays such records.
//
// A [Recorder] runs a request and returns its [Receipt], a small JSON file to commit. A [Replayer] later says whether
// today's planner, and a device if there is one, still agree with it.
package receipts

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/internal/atomicfile"
	"github.com/ggmlcap/ggmlcap/internal/textfile"
	"github.com/ggmlcap/ggmlcap/routing"
)

// FormatVersion is the version of the receipts that this release writes, and the newest that it reads.
const FormatVersion = 1

const (
	// MaxFileBytes bounds the size of a receipt.
	MaxFileBytes = 2 << 20
	// MaxOperandBytes bounds what a receipt may have a replay allocate: all its operands but weights in files.
	MaxOperandBytes = 4 << 30

	maxNameBytes = 64
	maxPathBytes = 4096
)

// Receipt is one op: what was asked, what was planned and what happened.
type Receipt struct {
	FormatVersion uint32             `json:"format_version"`
	Request       capability.Request `json:"request"`
	Inputs        map[string]Input   `json:"inputs"`
	Target        routing.Target     `json:"target"`
	Plan          Plan               `json:"plan"`

	// Stale says that the plan was refreshed after the fields below were measured.
	Stale  bool         `json:"stale,omitzero"`
	Device ggmlcap.Info `json:"device"`
	// Launches is what the driver was given.
	Launches []routing.Dispatch `json:"launches"`
	Outputs  map[string]Output  `json:"outputs"`
	Error    Accuracy           `json:"error"`
	// Microseconds is the fastest of several runs, each from queuing to the end of its wait.
	Microseconds float64 `json:"us"`
}

// Input is a .npy file, a tensor of a GGUF file, or else a seed of the generator.
type Input struct {
	Seed   uint64 `json:"seed,omitzero"`
	File   string `json:"file,omitzero"`
	Tensor string `json:"tensor,omitzero"`
	// SHA256 is the digest of the tensor's bytes, not of its whole file.
	SHA256 string `json:"sha256,omitzero"`
}

// Plan is the part of the oracle's answer that a replay compares.
type Plan struct {
	Route               routing.Route      `json:"route"`
	Dispatches          uint32             `json:"dispatches"`
	Barriers            uint32             `json:"barriers"`
	WeightBytes         uint64             `json:"weight_bytes"`
	ResidentWeightBytes uint64             `json:"resident_weight_bytes"`
	WeightParts         uint32             `json:"weight_parts"`
	ScratchBytes        uint64             `json:"scratch_bytes"`
	WorkspaceBytes      uint64             `json:"workspace_bytes"`
	BatchInvariant      bool               `json:"batch_invariant"`
	Launches            []routing.Dispatch `json:"launches"`
}

func summarize(plan *capability.Plan) Plan {
	return Plan{
		Route: plan.Route, Dispatches: plan.Dispatches, Barriers: plan.Barriers,
		WeightBytes: plan.MinimumTotalWeightBytes, ResidentWeightBytes: plan.Device.ResidentWeightBytes,
		WeightParts: plan.Device.WeightParts, ScratchBytes: plan.Scratch.CountsBytes + plan.Scratch.RowsBytes,
		WorkspaceBytes: plan.Device.WorkspaceBytes, BatchInvariant: plan.Device.BatchInvariant, Launches: plan.Device.Launches,
	}
}

// Output is the digest of one output, and a few of its values by their flat index.
type Output struct {
	SHA256  string   `json:"sha256"`
	Samples []Sample `json:"samples"`
}

// Sample is one value of an output.
type Sample struct {
	Index int     `json:"index"`
	Value float32 `json:"value"`
}

// Accuracy is the error against the float64 reference, on sampled outputs.
type Accuracy struct {
	RelativeL2 float64 `json:"relative_l2"`
	// ShareOfBound is the worst output's error over what the numeric contract allows it.
	ShareOfBound float64 `json:"share_of_bound"`
}

// Load reads and validates a receipt file.
func Load(path string) (*Receipt, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	receipt, err := Read(file)
	return receipt, errors.Join(err, file.Close())
}

// Read reads and validates a receipt.
func Read(source io.Reader) (*Receipt, error) {
	text, err := textfile.Read(source, MaxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("not a receipt: %w", err)
	}
	// A newer receipt's unknown fields are not what is wrong with it.
	var versioned struct {
		FormatVersion uint32 `json:"format_version"`
	}
	var receipt Receipt
	if err = json.Unmarshal(text, &versioned); err == nil && versioned.FormatVersion > FormatVersion {
		return nil, fmt.Errorf("format_version is %d, and this release reads up to %d: upgrade ggmlcap", versioned.FormatVersion, FormatVersion)
	}
	if err == nil {
		err = json.Unmarshal(text, &receipt, json.RejectUnknownMembers(true))
	}
	if err == nil {
		err = receipt.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("not a receipt: %w", err)
	}
	return &receipt, nil
}

func (r *Receipt) validate() error {
	for _, required := range []struct {
		name    string
		missing bool
	}{
		{"format_version", r.FormatVersion == 0}, {"request", r.Request == capability.Request{}}, {"inputs", r.Inputs == nil},
		{"device", r.Device.Name == ""}, {"outputs", len(r.Outputs) == 0}, {"us", r.Microseconds <= 0},
	} {
		if required.missing {
			return fmt.Errorf("it has no %s", required.name)
		}
	}
	if most := int(routing.OperandCount); max(len(r.Inputs), len(r.Outputs)) > most {
		return fmt.Errorf("it passes the limit of %d inputs or outputs", most)
	}
	for name, output := range r.Outputs {
		if len(name) > maxNameBytes || len(output.Samples) > samplesKept {
			return fmt.Errorf("output %.40q passes the limit of %d samples, or of %d bytes for its name", name, samplesKept, maxNameBytes)
		}
	}
	for name, input := range r.Inputs {
		switch {
		case len(input.File) > maxPathBytes:
			return fmt.Errorf("input %.40q passes the limit of %d bytes for a path", name, maxPathBytes)
		case input.File == "" && input.Tensor+input.SHA256 == "":
		case !filepath.IsLocal(input.File):
			return fmt.Errorf("input %q names the file %q, which is not within the data folder", name, input.File)
		case input.SHA256 == "" || input.Seed != 0:
			return fmt.Errorf("input %q names a file, so it needs a sha256 and no seed", name)
		}
	}
	return capability.ValidateTarget(&r.Target)
}

// shortLists matches a triple of numbers or a sample, which each read best on one line.
var shortLists = regexp.MustCompile(`\[\n +\d+,\n +\d+,\n +\d+\n +\]|\{\n +"index": \d+,\n +"value": \S+\n +\}`)

// Marshal returns the receipt as its file holds it.
func (r *Receipt) Marshal() ([]byte, error) {
	if r == nil {
		return nil, ErrNoReceipt
	}
	text, err := json.Marshal(r, json.Deterministic(true), jsontext.WithIndent("  "))
	text = shortLists.ReplaceAllFunc(text, func(match []byte) []byte {
		line := jsontext.Value(match).Clone()
		_ = line.Compact(jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true)) // a match is valid JSON
		return line
	})
	return append(text, '\n'), err
}

// Save writes the receipt to a file, whole or not at all.
func (r *Receipt) Save(path string) error {
	text, err := r.Marshal()
	if err != nil {
		return err
	}
	if len(text) > MaxFileBytes {
		return fmt.Errorf("%w: its %d launches pass the limit of %d bytes", ErrNoReceipt, len(r.Launches), MaxFileBytes)
	}
	return atomicfile.Write(path, text)
}
