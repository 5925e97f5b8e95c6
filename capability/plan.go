package capability

import (
	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/ggmlcap/ggmlcap/routing"
)

// Plan is the oracle's answer. A refusal is a plan too.
type Plan struct {
	SchemaVersion uint32        `json:"schema_version"`
	Request       Request       `json:"request"`
	Executable    bool          `json:"executable"`
	Route         routing.Route `json:"route"`
	// SpecializedForWorkload says that the route was designed for the workload; CorrectnessFallback, that it was not.
	SpecializedForWorkload bool `json:"specialized_for_workload"`
	CorrectnessFallback    bool `json:"correctness_fallback"`
	// RequiresDeviceProbe says that the route's kernels depend on the device's features.
	RequiresDeviceProbe bool `json:"requires_device_probe"`

	BlockValues       uint32 `json:"block_values"`
	BlockBytes        uint32 `json:"block_bytes"`
	WeightBufferCount uint32 `json:"weight_buffer_count"`
	// MinimumWeightBufferBytes is the span of each weight tensor's GGUF blocks, padding between experts included.
	MinimumWeightBufferBytes uint64  `json:"minimum_weight_buffer_bytes"`
	MinimumTotalWeightBytes  uint64  `json:"minimum_total_weight_bytes"`
	Scratch                  Scratch `json:"scratch"`
	// OutputShape is that of y, for an op without weights.
	OutputShape routing.Dims `json:"output_shape,omitzero"`

	Dispatches uint32 `json:"dispatches"`
	// Barriers counts the dispatches that must wait for an earlier one of the same op.
	Barriers uint32 `json:"barriers"`

	RejectionCode routing.RejectionCode `json:"rejection_code"`
	Diagnostic    string                `json:"diagnostic"`

	// Device is nil in a plan made without a target.
	Device *DevicePlan `json:",embed"`
}

// DevicePlan is what a target adds to a plan.
type DevicePlan struct {
	Target   string             `json:"target"`
	Launches []routing.Dispatch `json:"launches"`
	// ResidentWeightBytes is the device memory of all weight tensors, each held in WeightParts buffers.
	ResidentWeightBytes uint64 `json:"resident_weight_bytes"`
	WeightParts         uint32 `json:"weight_parts"`
	// WorkspaceBytes is what the op borrows from its stream, apart from Scratch.
	WorkspaceBytes uint64 `json:"workspace_bytes"`
	// BatchInvariant says that each token gets the bits that it would get alone.
	BatchInvariant bool `json:"batch_invariant"`
	// CPUFallback says why the weights cannot be held by the device that was asked.
	CPUFallback string `json:"cpu_fallback,omitzero"`

	// Program is what the engine sends. It is not part of the JSON form.
	Program Program `json:"-"`
}

// Program is an executable plan in the form that the engine runs.
type Program struct {
	// One of Product, Norm and Gemm is not nil.
	Product  *routing.Product
	Norm     *routing.Norm
	Gemm     *routing.Gemm
	Operands routing.OperandBytes
	Launches []routing.Launch
}

// ScratchKind says which scratch a route needs.
type ScratchKind string

// The kinds of scratch.
const (
	NoScratch       ScratchKind = "none"
	ExpertMmScratch ScratchKind = "expert_mm"
)

// Scratch is the storage of an expert schedule: the operands ExpertCounts and ExpertRows.
type Scratch struct {
	Kind        ScratchKind `json:"kind"`
	CountsBytes uint64      `json:"htpe_bytes"`
	RowsBytes   uint64      `json:"hids_bytes"`
	CallerOwned bool        `json:"caller_owned"`
	// ScheduleReused says that two products share the schedule.
	ScheduleReused bool `json:"schedule_reused"`
}

var noScratchJSON = jsontext.Value(`{"kind":"none"}`)

// MarshalJSONTo leaves out the sizes when there is no scratch.
func (s *Scratch) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if s.Kind != ExpertMmScratch {
		return encoder.WriteValue(noScratchJSON)
	}
	type fields Scratch
	return json.MarshalEncode(encoder, (*fields)(s))
}

// Err returns the plan's *routing.Refusal, or nil if it is executable.
func (p *Plan) Err() error {
	if p.Executable {
		return nil
	}
	return &routing.Refusal{Code: p.RejectionCode, Diagnostic: p.Diagnostic}
}

// accept marks the plan executable, in one dispatch until told otherwise.
func (p *Plan) accept(route routing.Route, designedFor Workload, diagnostic string) {
	p.Executable, p.Route, p.Dispatches, p.Diagnostic = true, route, 1, diagnostic
	p.SpecializedForWorkload = p.Request.Workload == designedFor
	p.CorrectnessFallback = !p.SpecializedForWorkload
	p.RequiresDeviceProbe = route.IsDeviceSelected()
}

// refuse drops all that the plan promised. It goes field by field, since copying the request costs as much as routing it.
func (p *Plan) refuse(refusal *routing.Refusal) {
	p.RejectionCode, p.Diagnostic = refusal.Code, refusal.Diagnostic
	p.Executable, p.Route, p.Dispatches, p.Barriers = false, "", 0, 0
	p.SpecializedForWorkload, p.CorrectnessFallback, p.RequiresDeviceProbe = false, false, false
	p.WeightBufferCount, p.MinimumWeightBufferBytes, p.MinimumTotalWeightBytes = 0, 0, 0
	p.Scratch, p.OutputShape = Scratch{Kind: NoScratch}, routing.Dims{}
}
