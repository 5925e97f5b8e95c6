// The tile schedule: 128 threads multiply TILE_ROWS rows by TOKENS rows, 32 columns a step, with F32 sums.
// It knows nothing of where operands come from. A kernel describes them in a struct, here P, and defines:
//
//   void fetch_rows(P, uint step, thread Element4* quads)     16 columns of row tile_row(index), from tile_column(index)
//   void fetch_tokens(P, uint step, thread Element4* quads)   TOKEN_QUADS quads of row tile_token(index), from token_quad(index)
//   void store_panel(P, uint first_token, threadgroup const float* sums)   sums is [PANEL][TILE_ROWS]
//
// and then calls multiply_tile, from tile_simdgroup.h or tile_tensor.h. Those define STRIDE and PANEL.
#pragma once
#include "element.h"

#define THREADS 128u
#define TILE_ROWS 64u
#define TOKEN_QUADS (TOKENS * QUADS / THREADS)

// A whole simdgroup takes the same half of a step, so a branch on the half does not diverge.
INLINE uint tile_row(uint index) { return index % TILE_ROWS; }
INLINE uint tile_column(uint index) { return index / TILE_ROWS * 16; }
INLINE uint tile_token(uint index) { return index / (THREADS / TOKENS); }
INLINE uint token_quad(uint index) { return index % (THREADS / TOKENS) * TOKEN_QUADS; }

// Puts one step in threadgroup memory. Fetching comes first, so that it overlaps other simdgroups' multiplying.
template <bool WithTokens, typename Problem>
INLINE void stage_step(thread const Problem& problem, uint step, threadgroup Element* rows, threadgroup Element* tokens,
                       uint index) {
  Element4 row_quads[4], token_quads[TOKEN_QUADS];
  fetch_rows(problem, step, row_quads);
  if (WithTokens) fetch_tokens(problem, step, token_quads);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  threadgroup Element4* row = (threadgroup Element4*)(rows + tile_row(index) * STRIDE + tile_column(index));
  UNROLL for (uint q = 0; q < 4; q++) row[q] = row_quads[q];
  if (WithTokens) {
    threadgroup Element4* token = (threadgroup Element4*)(tokens + tile_token(index) * STRIDE) + token_quad(index);
    UNROLL for (uint q = 0; q < TOKEN_QUADS; q++) token[q] = token_quads[q];
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
