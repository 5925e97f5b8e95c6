package model

import (
	"fmt"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Plan is the routes and memory of a whole model.
type Plan struct {
	Target string   `json:"target,omitzero"`
	Tokens []uint32 `json:"tokens"`
	// WeightBytes counts each tensor of the model once, as its files hold it.
	WeightBytes uint64 `json:"weight_bytes"`
	// OtherBytes is the part of that which no product reads, and FallbackBytes the part that the CPU must take.
	OtherBytes    uint64 `json:"other_bytes"`
	FallbackBytes uint64 `json:"fallback_bytes"`
	// A device reads the weights of products in place, or holds its own repacked copy. Both are 0 without a target.
	MappedBytes   uint64 `json:"mapped_bytes"`
	RepackedBytes uint64 `json:"repacked_bytes"`
	// These three are what one stream needs for its most demanding op, at any of the token counts.
	ScratchBytes    uint64 `json:"scratch_bytes"`
	WorkspaceBytes  uint64 `json:"workspace_bytes"`
	ActivationBytes uint64 `json:"activation_bytes"`
	// DispatchesPerToken and ActiveBytesPerToken are for decoding one token, which reads only its own experts.
	DispatchesPerToken  uint64 `json:"dispatches_per_token"`
	ActiveBytesPerToken uint64 `json:"active_bytes_per_token"`
	// Executable says that no op is refused.
	Executable bool `json:"executable"`
	*Fit       `json:",embed"`
	Roles      []Role `json:"roles"`
}

// Fit compares a model with a target's memory and bandwidth. It leaves out a runner's KV cache.
type Fit struct {
	DeviceBytes uint64 `json:"device_bytes"`
	MemoryBytes uint64 `json:"memory_bytes"`
	Fits        bool   `json:"fits"`
	// TokensPerSecond is the ceiling that bandwidth sets, or 0 if the target's is not known.
	TokensPerSecond float64 `json:"tokens_per_second_ceiling,omitzero"`
}

// Role is the tensors that differ only in their layer.
type Role struct {
	Role    string    `json:"role"`
	Kind    Kind      `json:"kind"`
	Type    ggml.Type `json:"type"`
	Shape   []uint64  `json:"shape"`
	Tensors int       `json:"tensors"`
	// TensorBytes is the size of one of them.
	TensorBytes uint64 `json:"tensor_bytes"`
	TopK        uint32 `json:"top_k,omitzero"`
	Note        string `json:"note,omitzero"`
	Steps       []Step `json:"routes"`
}

// Step is the op of a role at one token count.
type Step struct {
	Tokens     uint32                `json:"tokens"`
	Entrypoint capability.Entrypoint `json:"entrypoint"`
	Route      routing.Route         `json:"route"`
	Dispatches uint32                `json:"dispatches"`
	// Refusal says why it cannot run, and CPUFallback why it runs on the CPU.
	Refusal     string `json:"refusal,omitzero"`
	CPUFallback string `json:"cpu_fallback,omitzero"`
}

func newStep(tokens uint32, plan *capability.Plan) Step {
	step := Step{Tokens: tokens, Entrypoint: plan.Request.Invocation.Entrypoint, Route: plan.Route, Dispatches: plan.Dispatches}
	if err := plan.Err(); err != nil {
		step.Refusal = err.Error()
	} else if plan.Device != nil {
		step.CPUFallback = plan.Device.CPUFallback
	}
	return step
}

func newRole(use *Use) Role {
	tensor := use.Tensor
	return Role{
		Role: use.Role, Kind: use.Kind, Type: tensor.Type, Shape: tensor.Shape, TensorBytes: tensor.Bytes, TopK: use.topK, Note: use.Note,
	}
}

// foldKey is equal for uses whose plans are.
func (u *Use) foldKey() string {
	return fmt.Sprintf("%q %s %d %d %d", u.Role, u.Kind, u.Tensor.Type, u.Tensor.Shape, u.topK)
}

type planner struct {
	Plan
	settings    job.Settings
	target, cpu *routing.Target
	// The two buffers of scratch grow apart.
	countsBytes, rowsBytes uint64
}

// NewPlan plans a model from its header. The target may be nil.
func NewPlan(header *ggml.Header, target *routing.Target, tokens []uint32, settings job.Settings) (*Plan, error) {
	cpu, err := capability.LoadTarget("cpu-generic")
	if err != nil {
		return nil, err
	}
	p := &planner{Tokens: tokens, Executable: true, settings: settings, target: target, cpu: cpu}
	type folded struct {
		index  int
		decode capability.Plan
	}
	roles, counted := map[string]*folded{}, map[string]bool{}
	for _, use := range Uses(header) {
		key := use.foldKey()
		if roles[key] == nil {
			roles[key] = &folded{index: len(p.Roles), decode: p.addRole(&use)}
		}
		p.Roles[roles[key].index].Tensors++
		p.addUse(&use, &roles[key].decode, !counted[use.Tensor.Name])
		counted[use.Tensor.Name] = true
	}
	p.ScratchBytes = p.countsBytes + p.rowsBytes
	if target != nil {
		p.fit()
	}
	return &p.Plan, nil
}

func (p *planner) answer(use *Use, tokens uint32) capability.Plan {
	if p.target == nil {
		return capability.Answer(use.Request(tokens, p.settings))
	}
	return capability.AnswerWithFallback(use.Request(tokens, p.settings), p.target, p.cpu)
}

// addRole plans a use at each token count, and returns its plan for one token.
func (p *planner) addRole(use *Use) capability.Plan {
	p.Roles = append(p.Roles, newRole(use))
	if use.Kind == Other {
		return capability.Plan{}
	}
	role := &p.Roles[len(p.Roles)-1]
	for _, tokens := range p.Tokens {
		plan := p.answer(use, tokens)
		role.Steps = append(role.Steps, newStep(tokens, &plan))
		p.Executable = p.Executable && plan.Executable
		if plan.Device == nil || plan.Device.CPUFallback == "" {
			p.countsBytes, p.rowsBytes = max(p.countsBytes, plan.Scratch.CountsBytes), max(p.rowsBytes, plan.Scratch.RowsBytes)
		}
		if plan.Device != nil && plan.Device.CPUFallback == "" {
			p.WorkspaceBytes = max(p.WorkspaceBytes, plan.Device.WorkspaceBytes)
		}
		if slots, err := job.Slots(plan.Request); err == nil {
			p.ActivationBytes = max(p.ActivationBytes, job.TotalBytes(slots[1:]))
		}
	}
	return p.answer(use, 1)
}

func (p *planner) addUse(use *Use, decode *capability.Plan, firstUse bool) {
	held, total := use.Tensor.Bytes, &p.OtherBytes
	switch device := decode.Device; {
	case use.Kind == Other:
	case device == nil:
		total = new(uint64)
	case device.CPUFallback != "":
		total = &p.FallbackBytes
	case p.target.Backend == routing.CUDA:
		held, total = device.ResidentWeightBytes, &p.RepackedBytes
	default:
		held, total = device.ResidentWeightBytes, &p.MappedBytes
	}
	if use.Kind != Other && !decode.Executable {
		held = use.Tensor.Bytes
	}
	if firstUse {
		p.WeightBytes += use.Tensor.Bytes
		*total += held
	}
	p.DispatchesPerToken += uint64(decode.Dispatches)
	p.ActiveBytesPerToken += uint64(float64(held)*use.activeShare() + 0.5)
}

func (p *planner) fit() {
	p.Target, p.Fit = p.target.Name, &Fit{MemoryBytes: p.target.Limits.MemoryBytes}
	for _, size := range []uint64{p.MappedBytes, p.RepackedBytes, p.OtherBytes, p.ScratchBytes, p.WorkspaceBytes, p.ActivationBytes} {
		p.DeviceBytes = routing.SaturatingAdd(p.DeviceBytes, size)
	}
	p.Fits = p.DeviceBytes <= p.MemoryBytes && p.FallbackBytes == 0
	if p.ActiveBytesPerToken > 0 {
		p.TokensPerSecond = float64(p.target.ReadBytesPerSecond) / float64(p.ActiveBytesPerToken)
	}
}
