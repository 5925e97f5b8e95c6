// MatMul and Gemm as a problem for the tile schedule: its rows are the columns of the right factor, and its tokens the
// rows of the left one. Operands enter tiles as they are stored, or widened, so nothing is rounded.
#pragma once
#include "gemm.h"

// What one thread fetches of a factor: a line from start on, with stride values between its steps.
struct Line {
  Bytes values;
  ulong start, stride;
  uint first, depth;
};

INLINE Element4 line_quad(thread const Line& line, uint step, uint quad) {
  const uint k = step * PIECE + line.first + 4 * quad;
  return Element4(quad_at(line.values, OP_VALUES, line.start + k * line.stride, line.stride, remaining(line.depth, k)));
}

struct TiledGemm {
  Line column, row;
  Epilogue epilogue;
  uint first_row, first_column, index;
};

INLINE void fetch_rows(thread const TiledGemm& p, uint step, thread Element4* quads) {
  UNROLL for (uint q = 0; q < 4; q++) quads[q] = line_quad(p.column, step, q);
}

INLINE void fetch_tokens(thread const TiledGemm& p, uint step, thread Element4* quads) {
  UNROLL for (uint q = 0; q < TOKEN_QUADS; q++) quads[q] = line_quad(p.row, step, q);
}

INLINE void store_panel(thread const TiledGemm& p, uint first_token, threadgroup const float* panel) {
  const uint column = p.first_column + tile_row(p.index), first_row = p.first_row + first_token;
  const uint rows = column < p.epilogue.gemm->n ? min(PANEL, remaining(p.epilogue.gemm->m, first_row)) : 0u;
  for (uint t = p.index / TILE_ROWS; t < rows; t += THREADS / TILE_ROWS) {
    finish(p.epilogue, panel[t * TILE_ROWS + tile_row(p.index)], first_row + t, column);
  }
}

// Lines past the end repeat the last one, and are not stored.
kernel void ENTRY_POINT(GEMM_PARAMETERS, uint simd_index [[simdgroup_index_in_threadgroup]]) {
  constant Gemm& gemm = args.gemm;
  const uint3 group = group_at(args.origin, position);
  const uint first_row = group.x * TOKENS, first_column = group.y * TILE_ROWS;
  const ulong column_start = view_offset(gemm.right, group.z, 0, min(first_column + tile_row(index), gemm.n - 1));
  const ulong row_start = view_offset(gemm.left, group.z, min(first_row + tile_token(index), gemm.m - 1), 0);
  const TiledGemm problem = {{right, column_start, gemm.right.row_stride, tile_column(index), gemm.k},
                             {left, row_start, gemm.left.col_stride, 4 * token_quad(index), gemm.k},
                             {&args.gemm, c, bias, y, group.z},
                             first_row, first_column, index};
  multiply_tile(problem, groups_of(gemm.k, PIECE), shared, index, simd_index);
}
