package capability

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// UnmarshalJSONFrom reads a request strictly: no field is unknown, repeated or null, and only options may be left out.
func (r *Request) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	*r = Request{}
	err := requestForm.read(decoder, r)
	r.typeSpelling = ""
	return err
}

// MarshalJSONTo writes a request.
func (r *Request) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return requestForm.write(encoder, r)
}

// RequestSchema returns the JSON Schema of a request.
func RequestSchema() ([]byte, error) {
	return json.Marshal(requestSchema(), json.Deterministic(true))
}

var requestForm = object(
	required("schema_version", integer(func(r *Request) *uint32 { return &r.SchemaVersion })),
	required("invocation", invocationForm()),
	forWeights("ggml_type", codec{readType, writeType, func() schema { return schema{"type": "string"} }}),
	forWeights("workload", enum(func(r *Request) *Workload { return &r.Workload }, DecodeSingle, ContinuousWidth, Prompt, Embedding)),
	forWeights("routing", object(
		required("dense_decode_mvn", boolean(func(r *Request) *bool { return &r.Routing.DenseDecodeMvn })),
		required("dense_decode_mv_ext", boolean(func(r *Request) *bool { return &r.Routing.DenseDecodeMvExt })),
		required("dense_q6k_mv_nr2", boolean(func(r *Request) *bool { return &r.Routing.DenseQ6kMvNr2 })),
		required("dense_q8_0_mv_nr2", boolean(func(r *Request) *bool { return &r.Routing.DenseQ8_0MvNr2 })),
		required("dense_tensor_mm", preference(func(r *Request) *routing.TensorPreference { return &r.Routing.DenseTensorMm })),
		required("allow_dense_large_tile_mm", boolean(func(r *Request) *bool { return &r.Routing.AllowDenseLargeTileMm })),
		required("expert_mm_threshold", integer(func(r *Request) *uint32 { return &r.Routing.ExpertMmThreshold })),
		required("expert_q6k_mv_nr2", boolean(func(r *Request) *bool { return &r.Routing.ExpertQ6kMvNr2 })),
		required("expert_q8_0_mv_nr2", boolean(func(r *Request) *bool { return &r.Routing.ExpertQ8_0MvNr2 })),
		required("expert_tensor_mm", preference(func(r *Request) *routing.TensorPreference { return &r.Routing.ExpertTensorMm })),
	)),
	member{
		name: "options",
		omit: func(r *Request) bool { return r.Options == routing.Options{} },
		codec: object(
			option("bias", func(r *Request) *bool { return &r.Options.Bias }),
			option("expert_scale", func(r *Request) *bool { return &r.Options.ExpertScale }),
			option("exact", func(r *Request) *bool { return &r.Options.Exact }),
			option("batch_invariant", func(r *Request) *bool { return &r.Options.BatchInvariant }),
		),
	},
)

func preference(field func(*Request) *routing.TensorPreference) codec {
	return enum(field, routing.AutoProbe, routing.ForceSimd)
}

// option is a boolean that is false when left out.
func option(name string, field func(*Request) *bool) member {
	return member{name, boolean(field), func(r *Request) bool { return !*field(r) }}
}

func invocationForm() codec {
	tokens := integer(func(r *Request) *uint32 { return &r.Invocation.M })
	rows := integer(func(r *Request) *uint32 { return &r.Invocation.N })
	cols := integer(func(r *Request) *uint32 { return &r.Invocation.K })
	m, n, k := required("m", tokens), required("n", rows), required("k", cols)
	batch := required("batch", integer(func(r *Request) *uint32 { return &r.Invocation.Batch }))
	shape := required("shape", object(
		required("n_tokens", tokens), n, k,
		required("top_k", integer(func(r *Request) *uint32 { return &r.Invocation.TopK })),
		required("n_experts", integer(func(r *Request) *uint32 { return &r.Invocation.Experts })),
		required("expert_stride_bytes", integer(func(r *Request) *uint64 { return &r.Invocation.ExpertStrideBytes })),
		required("ids_are_distinct_per_token", boolean(func(r *Request) *bool { return &r.Invocation.IDsDistinct })),
		required("ids_within_expert_range", boolean(func(r *Request) *bool { return &r.Invocation.IDsInRange })),
	))
	slotted := either(func(r *Request) *bool { return &r.Invocation.Slotted }, "shared_per_token", "slotted")

	fields := map[Entrypoint]members{
		DenseAuto:           {m, n, k},
		DenseBatchedMv:      {batch, m, n, k},
		DenseBatchedMm:      {batch, m, n, k, required("input_layout", batchLayoutForm())},
		DensePerm021Bf16:    {m, n, k, required("head_dim", integer(func(r *Request) *uint32 { return &r.Invocation.HeadDim }))},
		DenseGateUpSiluPair: {m, n, k},
		ExpertAutoAllocated: {shape},
		ExpertForceMv:       {shape},
		ExpertPooled:        {shape, required("input_layout", slotted)},
		ExpertPooledPair:    {shape},
		ExpertSwiGluDownQ4:  {shape},
		EmbeddingGather:     {required("n_tokens", tokens), required("vocab_size", rows), required("embed_dim", cols)},
	}
	entrypoints := slices.Concat(WeightEntrypoints(), NormEntrypoints(), GemmEntrypoints())
	variants := make([]members, len(entrypoints))
	for i, entrypoint := range entrypoints {
		if variants[i] = fields[entrypoint]; !entrypoint.ReadsWeights() {
			variants[i] = tensorFields(entrypoint)
		}
	}
	tag := required("entrypoint", withDefaults(enum(func(r *Request) *Entrypoint { return &r.Invocation.Entrypoint }, entrypoints...)))
	return tagged(tag, variants, func(r *Request) int { return slices.Index(entrypoints, r.Invocation.Entrypoint) })
}

func batchLayoutForm() codec {
	kind := required("kind", either(func(r *Request) *bool { return &r.Invocation.Strided }, "contiguous", "strided"))
	strides := members{
		required("row_bytes", integer(func(r *Request) *uint64 { return &r.Invocation.RowBytes })),
		required("batch_bytes", integer(func(r *Request) *uint64 { return &r.Invocation.BatchBytes })),
	}
	return tagged(kind, []members{nil, strides}, func(r *Request) int {
		if r.Invocation.Strided {
			return 1
		}
		return 0
	})
}

func readType(decoder *jsontext.Decoder, request *Request) error {
	value, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	request.typeSpelling = string(unquote(value))
	if request.Type, err = ggml.ParseType(request.typeSpelling); err != nil {
		return mismatch(decoder, `the name of a GGUF type, such as "Q4_K"`, value)
	}
	return nil
}

func writeType(encoder *jsontext.Encoder, request *Request) error {
	return encoder.WriteToken(jsontext.String(cmp.Or(request.typeSpelling, request.Type.String())))
}
