package main

import (
	"context"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
)

// session is one sequence of tokens.
type session struct {
	*model
	stream   *ggmlcap.Stream
	position uint32
	passes   map[pass]*ggmlcap.Recording
	// word carries one number to or from the device.
	word [1]uint32

	start, ids, logits, next     ggmlcap.Buffer
	residual, nextResidual       ggmlcap.Buffer
	normed, update               ggmlcap.Buffer
	q, k, v, normedQ, normedK    ggmlcap.Buffer
	attended, gate, up, slots    ggmlcap.Buffer
	routerLogits, chosen, shares ggmlcap.Buffer
}

// pass is a run of the model on some tokens, of which the last few get logits.
type pass struct{ tokens, outputs uint32 }

// newSession returns a session for passes up to the given size.
func (m *model) newSession(largest pass) *session {
	each := func(width uint32) ggmlcap.Buffer { return m.allocate(largest.tokens, width) }
	queries, keys := m.heads*m.headSize, m.kvHeads*m.headSize
	return &session{
		model: m, stream: must(m.device.NewStream()), passes: map[pass]*ggmlcap.Recording{},
		logits: m.allocate(largest.outputs, m.vocabulary),
		start:  m.allocate(1, 1), next: m.allocate(1, 1), ids: each(1),
		residual: each(m.width), nextResidual: each(m.width), normed: each(m.width), update: each(m.width),
		q: each(queries), normedQ: each(queries), attended: each(queries), k: each(keys), normedK: each(keys), v: each(keys),
		gate: each(m.topK * m.hidden), up: each(m.topK * m.hidden), slots: each(m.topK * m.width),
		routerLogits: each(m.experts), chosen: each(m.topK), shares: each(m.topK),
	}
}

// feed appends tokens, and computes the logits that follow each of the last outputs of them.
// It returns the likeliest token of the first such row.
func (s *session) feed(ctx context.Context, tokens []uint32, outputs uint32) uint32 {
	require(uint32(len(tokens)) <= s.context-s.position, "the text is longer than the context")
	recording := s.prepare(pass{uint32(len(tokens)), outputs})
	s.word[0], s.position = s.position, s.position+uint32(len(tokens))
	check(ggmlcap.Write(s.start, s.word[:]))
	check(ggmlcap.Write(s.ids, tokens))
	check(recording.Replay())
	check(s.stream.Wait(ctx))
	check(ggmlcap.Read(s.next, s.word[:]))
	return s.word[0]
}

// score is feed, but returns the logits.
func (s *session) score(ctx context.Context, tokens []uint32, outputs uint32) []float32 {
	s.feed(ctx, tokens, outputs)
	logits := make([]float32, outputs*s.vocabulary)
	check(ggmlcap.Read(s.logits, logits))
	return logits
}

// prepare records a pass the first time that it is needed. The position is in a buffer, so one recording serves all.
func (s *session) prepare(size pass) *ggmlcap.Recording {
	if s.passes[size] == nil {
		s.passes[size] = must(s.stream.Record(func() error {
			s.queue(size)
			return nil
		}))
	}
	return s.passes[size]
}

func (s *session) queue(size pass) {
	tokens, own := size.tokens, s.compile(size.tokens)
	check(s.stream.Gather(ggmlcap.Gather{Table: s.embedding, IDs: s.ids, Y: s.residual, Tokens: tokens}))
	s.norm(s.residual, s.layers[0].attentionNorm, s.normed, tokens, s.width)
	for index := range s.layers {
		l, nextNorm := &s.layers[index], s.headNorm
		if index+1 < len(s.layers) {
			nextNorm = s.layers[index+1].attentionNorm
		}
		s.attention(l, &own, tokens)
		s.addAndNorm(l.feedNorm, tokens)
		if s.experts > 0 {
			s.mixture(l, &own, tokens)
		} else {
			check(s.stream.GateUp(ggmlcap.GateUp{Gate: l.gate, Up: l.up, X: s.normed, Y: s.gate, Tokens: tokens}))
			check(s.stream.Dense(ggmlcap.Dense{W: l.down, X: s.gate, Y: s.update, Tokens: tokens}))
		}
		s.addAndNorm(nextNorm, tokens)
	}
	rowBytes := 4 * uint64(s.width)
	last := must(s.normed.View(uint64(tokens-size.outputs)*rowBytes, uint64(size.outputs)*rowBytes))
	check(s.stream.Dense(ggmlcap.Dense{W: s.head, X: last, Y: s.logits, Tokens: size.outputs}))
	check(s.stream.Launch(own.choose, s.logits, s.next))
}

// attention takes normed to update, as mixture does.
func (s *session) attention(l *layer, own *kernels, tokens uint32) {
	check(s.stream.Dense(ggmlcap.Dense{W: l.q, Bias: l.qBias, X: s.normed, Y: s.q, Tokens: tokens}))
	check(s.stream.Dense(ggmlcap.Dense{W: l.k, Bias: l.kBias, X: s.normed, Y: s.k, Tokens: tokens}))
	check(s.stream.Dense(ggmlcap.Dense{W: l.v, Bias: l.vBias, X: s.normed, Y: s.v, Tokens: tokens}))
	q, k := s.q, s.k
	if l.qNorm.Size() > 0 {
		q, k = s.normedQ, s.normedK
		s.norm(s.q, l.qNorm, q, tokens*s.heads, s.headSize)
		s.norm(s.k, l.kNorm, k, tokens*s.kvHeads, s.headSize)
	}
	check(s.stream.Launch(own.rotary, s.start, s.angles, q, k, s.v, l.keys, l.values))
	check(s.stream.Launch(own.attend, s.start, q, l.keys, l.values, s.attended))
	check(s.stream.Dense(ggmlcap.Dense{W: l.out, Bias: l.outBias, X: s.attended, Y: s.update, Tokens: tokens}))
}

func (s *session) mixture(l *layer, own *kernels, tokens uint32) {
	routed := ggmlcap.Routed{IDs: s.chosen, Tokens: tokens, TopK: s.topK}
	check(s.stream.Dense(ggmlcap.Dense{W: l.router, X: s.normed, Y: s.routerLogits, Tokens: tokens}))
	check(s.stream.Launch(own.route, s.routerLogits, s.chosen, s.shares))
	check(s.stream.ExpertPair(ggmlcap.ExpertPair{
		Routed: routed, X: s.normed, First: ggmlcap.Projection{W: l.gate, Y: s.gate}, Second: ggmlcap.Projection{W: l.up, Y: s.up},
	}))
	check(s.stream.Launch(own.activate, s.gate, s.up))
	check(s.stream.Experts(ggmlcap.Experts{Routed: routed, X: s.gate, Slotted: true, W: l.down, Y: s.slots}))
	check(s.stream.Launch(own.combine, s.slots, s.shares, s.update))
}

func (s *session) norm(x, scale, y ggmlcap.Buffer, rows, width uint32) {
	check(s.stream.RMSNorm(ggmlcap.Norm{X: x.As(ggml.F32, rows, width), Scale: scale.As(ggml.F32, width), Y: y, Epsilon: s.epsilon}))
}

// addAndNorm adds update to the residual, and normalizes the sum into normed.
func (s *session) addAndNorm(scale ggmlcap.Buffer, tokens uint32) {
	check(s.stream.RMSNorm(ggmlcap.Norm{
		X: s.update.As(ggml.F32, tokens, s.width), Skip: s.residual.As(ggml.F32, tokens, s.width), Scale: scale.As(ggml.F32, s.width),
		Y: s.normed, Sum: s.nextResidual, Epsilon: s.epsilon,
	}))
	s.residual, s.nextResidual = s.nextResidual, s.residual
}
