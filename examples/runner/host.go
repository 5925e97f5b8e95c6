package main

import (
	"math"
	"slices"
	"unsafe"

	"gonum.org/v1/gonum/blas/gonum"
)

var blas gonum.Implementation

// hostKernels are the twins of those in kernels.cu, for the CPU.
type hostKernels struct {
	*sizes
	tokens int
}

func as[T uint32 | float32](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(&data[0])), len(data)/4)
}

// row returns one row of a buffer of floats.
func row(data []byte, index int, width uint32) []float32 {
	return as[float32](data)[index*int(width):][:width]
}

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }

func (h hostKernels) rotary(buffers [][]byte) {
	start, angles, q, k, v, keys, values := buffers[0], buffers[1], buffers[2], buffers[3], buffers[4], buffers[5], buffers[6]
	for token := range h.tokens {
		position := int(as[uint32](start)[0]) + token
		turn := row(angles, position, h.headSize)
		for head := range int(h.heads) {
			h.rotateHead(row(q, token*int(h.heads)+head, h.headSize), turn)
		}
		for head := range int(h.kvHeads) {
			from, to := token*int(h.kvHeads)+head, head*int(h.context)+position
			copy(row(values, to, h.headSize), row(v, from, h.headSize))
			copy(row(keys, to, h.headSize), row(k, from, h.headSize))
			h.rotateHead(row(keys, to, h.headSize), turn)
		}
	}
}

func (h hostKernels) rotateHead(head, turn []float32) {
	for pair := range len(head) / 2 {
		a, b, cosine, sine := 2*pair, 2*pair+1, turn[2*pair], turn[2*pair+1]
		if h.rotateHalves {
			a, b = pair, pair+len(head)/2
		}
		head[a], head[b] = head[a]*cosine-head[b]*sine, head[a]*sine+head[b]*cosine
	}
}

func (h hostKernels) attend(buffers [][]byte) {
	start, q, keys, values, out := buffers[0], buffers[1], buffers[2], buffers[3], buffers[4]
	scale := float32(1 / math.Sqrt(float64(h.headSize)))
	for index := range h.tokens * int(h.heads) {
		token, cache := index/int(h.heads), index%int(h.heads)/int(h.heads/h.kvHeads)*int(h.context)
		query, sums := row(q, index, h.headSize), row(out, index, h.headSize)
		clear(sums)
		peak, total := float32(math.Inf(-1)), float32(0)
		for position := range int(as[uint32](start)[0]) + token + 1 {
			score := blas.Sdot(len(query), query, 1, row(keys, cache+position, h.headSize), 1) * scale
			if score > peak {
				decay := exp(peak - score)
				peak, total = score, total*decay
				blas.Sscal(len(sums), decay, sums, 1)
			}
			weight := exp(score - peak)
			total += weight
			blas.Saxpy(len(sums), weight, row(values, cache+position, h.headSize), 1, sums, 1)
		}
		blas.Sscal(len(sums), 1/total, sums, 1)
	}
}

func (h hostKernels) choose(buffers [][]byte) {
	logits := row(buffers[0], 0, h.vocabulary)
	as[uint32](buffers[1])[0] = uint32(max(slices.Index(logits, slices.Max(logits)), 0))
}

func (h hostKernels) route(buffers [][]byte) {
	for token := range h.tokens {
		logits, ids, shares := row(buffers[0], token, h.experts), as[uint32](buffers[1])[token*int(h.topK):], row(buffers[2], token, h.topK)
		for expert, own := range logits {
			rank := 0
			for i, other := range logits {
				if other > own || !(other < own) && i < expert {
					rank++
				}
			}
			if rank < len(shares) {
				ids[rank], shares[rank] = uint32(expert), own
			}
		}
		peak, total := shares[0], float32(0)
		for i, logit := range shares {
			shares[i] = exp(logit - peak)
			total += shares[i]
		}
		blas.Sscal(len(shares), 1/total, shares, 1)
	}
}

func (h hostKernels) activate(buffers [][]byte) {
	gate, up := as[float32](buffers[0]), as[float32](buffers[1])
	for i := range h.tokens * int(h.topK*h.hidden) {
		gate[i] = gate[i] / (1 + exp(-gate[i])) * up[i]
	}
}

func (h hostKernels) combine(buffers [][]byte) {
	for token := range h.tokens {
		sums := row(buffers[2], token, h.width)
		clear(sums)
		for slot, share := range row(buffers[1], token, h.topK) {
			blas.Saxpy(len(sums), share, row(buffers[0], token*int(h.topK)+slot, h.width), 1, sums, 1)
		}
	}
}
