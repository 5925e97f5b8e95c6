// The tile schedule on simdgroup_matrix. Of each panel, a simdgroup sums 16 tokens by 32 rows.
#pragma once

// 16 bytes of padding keep the eight rows of a matrix on different memory banks.
#define STRIDE (PIECE + 16 / uint(sizeof(Element)))
#define PANEL 32u
#define PANELS (TOKENS / PANEL)

#include "tile.h"

#ifdef ELEMENT_F16
typedef simdgroup_half8x8 Operand8x8;
#else
typedef simdgroup_float8x8 Operand8x8;
#endif

template <typename Problem>
INLINE void multiply_tile(thread const Problem& problem, uint steps, threadgroup uchar* memory, uint index, uint simd_index) {
  threadgroup Element* rows = (threadgroup Element*)memory;
  threadgroup Element* tokens = rows + TILE_ROWS * STRIDE;
  const uint own_row = simd_index % 2 * 32, own_token = simd_index / 2 * 16;

  simdgroup_float8x8 sums[2 * PANELS][4];
  UNROLL for (uint i = 0; i < 8 * PANELS; i++) sums[i / 4][i % 4] = make_filled_simdgroup_matrix<float, 8>(0.0f);

  for (uint step = 0; step < steps; step++) {
    stage_step<true>(problem, step, rows, tokens, index);
    UNROLL for (uint column = 0; column < PIECE; column += 8) {
      Operand8x8 row_parts[4], token_parts[2 * PANELS];
      simdgroup_barrier(mem_flags::mem_none);
      UNROLL for (uint r = 0; r < 4; r++) {
        simdgroup_load(row_parts[r], rows + (own_row + 8 * r) * STRIDE + column, STRIDE, ulong2(0, 0), true);
      }
      UNROLL for (uint t = 0; t < 2 * PANELS; t++) {
        const uint token = t / 2 * PANEL + own_token + t % 2 * 8;
        simdgroup_load(token_parts[t], tokens + token * STRIDE + column, STRIDE, ulong2(0, 0), false);
      }
      simdgroup_barrier(mem_flags::mem_none);
      UNROLL for (uint i = 0; i < 8 * PANELS; i++) {
        simdgroup_multiply_accumulate(sums[i / 4][i % 4], token_parts[i / 4], row_parts[i % 4], sums[i / 4][i % 4]);
      }
    }
  }

  threadgroup float* panel = (threadgroup float*)memory;
  UNROLL for (uint p = 0; p < PANELS; p++) {
    threadgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL for (uint i = 0; i < 8; i++) {
      threadgroup float* corner = panel + (own_token + i / 4 * 8) * TILE_ROWS + own_row + i % 4 * 8;
      simdgroup_store(sums[2 * p + i / 4][i % 4], corner, TILE_ROWS, ulong2(0, 0), false);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    store_panel(problem, p * PANEL, panel);
  }
}
