// Reads rows of weights, whatever their format.
#pragma once
#include "columns.h"
#include "format.h"  // the host puts one file of formats/ here

// The part of a stack that one buffer holds.
struct Stack {
  ulong row_bytes, matrix_bytes;
  uint cols;
  uint first_row, rows, all_rows;
  uint first_matrix, matrices, all_matrices;
  uint unused;
};

// A piece that lies wholly within its row.
INLINE Piece whole_piece(Bytes row, uint piece, Levels levels) {
#if BLOCK_VALUES == 1
  Piece p;
  Bytes first = row + ulong(piece) * (PIECE * BLOCK_BYTES);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = float_quad(first + 4 * BLOCK_BYTES * q);
  p.scale[0] = 1.0f;
  return p;
#else
  const uint per_block = BLOCK_VALUES / PIECE;
  return decode(row + ulong(piece / per_block) * BLOCK_BYTES, piece % per_block, levels);
#endif
}

INLINE float4 quad_values(thread const Piece& p, uint quad) {
  const uint group = quad / Piece::GROUP_QUADS;
  if (Piece::HAS_OFFSET) return fma(float4(p.code[quad]) - RAISE, float4(p.scale[group]), float4(p.offset[group]));
  return float4(p.code[quad]) * p.scale[group];
}

// Decodes Count quads of a piece, from quad First on. Past the end of the row they are zero.
template <uint First, uint Count>
INLINE void read_quads(Bytes row, uint piece, uint cols, Levels levels, thread float4* values) {
#if BLOCK_VALUES == 1
  if (piece >= cols / PIECE) {
    UNROLL for (uint i = 0; i < 4 * Count; i++) {
      const uint column = piece * PIECE + 4 * First + i;
      values[i / 4][i % 4] = column < cols ? float_value(row + ulong(column) * BLOCK_BYTES) : 0.0f;
    }
    return;
  }
#endif
  const Piece p = whole_piece(row, piece, levels);
  UNROLL for (uint q = 0; q < Count; q++) values[q] = quad_values(p, First + q);
}

// A whole piece for add_product. With offsets, codes count from their group's first, whose weight becomes the offset.
// Else the sum of the codes could cancel that of the offset, and leave only the rounding errors of both.
INLINE Piece centred_piece(Bytes row, uint piece, Levels levels) {
  const Piece raised = whole_piece(row, piece, levels);
  if (!Piece::HAS_OFFSET) return raised;
  Piece p = raised;
  UNROLL for (uint q = 0; q < QUADS; q++) {
    const uint group = q / Piece::GROUP_QUADS, first = group * Piece::GROUP_QUADS;
    p.code[q] = raised.code[q] - raised.code[first].x;
    if (q == first) p.offset[group] = quad_values(raised, q).x;
  }
  return p;
}

// Adds the product of a centred piece and its activations to sum. The order is fixed and every step is an
// explicit fma, so each kernel that calls this gets the same bits.
INLINE float add_product(thread const Piece& p, thread const float4* x, float sum) {
  UNROLL for (uint group = 0; group < Piece::GROUPS; group++) {
    float coded = 0.0f, plain = 0.0f;
    UNROLL for (uint q = group * Piece::GROUP_QUADS; q < (group + 1) * Piece::GROUP_QUADS; q++) {
      const float4 code = float4(p.code[q]), value = x[q];
      coded = fma(code.w, value.w, fma(code.z, value.z, fma(code.y, value.y, fma(code.x, value.x, coded))));
      plain += (value.x + value.y) + (value.z + value.w);
    }
    sum = fma(coded, p.scale[group], sum);
    if (Piece::HAS_OFFSET) sum = fma(plain, p.offset[group], sum);
  }
  return sum;
}
