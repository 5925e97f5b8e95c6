// Weights times staged activations, as a problem for the tile schedule.
// For gate and up, the tile's upper 32 rows come from the second stack.
#pragma once
#include "product.h"

#define OUTPUT_ROWS (TILE_ROWS / STACKS)
// Tiles start on a round address past the levels.
#define TILE_OFFSET 128

struct TiledProduct {
  constant ProductArgs* args;
  Bytes w, w2, x;
  device const float* x_factors;
  device const uint* ids;
  Outputs outputs;
  Levels levels;
  Share share;
  uint first_row, index;
  Bytes own_row;
  device const Element4* own_token;
  Bytes first_token;
  uint token_stride;
};

INLINE void fetch_rows(thread const TiledProduct& p, uint step, thread Element4* quads) {
  float4 values[4];
  if (tile_column(p.index) == 0) {
    read_quads<0, 4>(p.own_row, step, p.args->stack.cols, p.levels, values);
  } else {
    read_quads<4, 4>(p.own_row, step, p.args->stack.cols, p.levels, values);
  }
  UNROLL for (uint q = 0; q < 4; q++) quads[q] = Element4(values[q]);
}

INLINE void fetch_tokens(thread const TiledProduct& p, uint step, thread Element4* quads) {
  UNROLL for (uint q = 0; q < TOKEN_QUADS; q++) quads[q] = p.own_token[step * QUADS + q];
}

#if defined(ELEMENT_F16) && BLOCK_VALUES > 1
// A weight past half's range is staged as infinity, which leaves no sum of its row finite.
// Trained models have none, so such a sum is simply made again from F32 weights.
static float sum_in_f32(Bytes row, Bytes token, float factor, uint cols, Levels levels) {
  float sum = 0.0f;
  for (uint piece = 0; piece < cols / PIECE; piece++) {
    float4 values[QUADS];
    UNROLL for (uint q = 0; q < QUADS; q++) values[q] = float4(((device const half4*)token)[piece * QUADS + q]) * factor;
    const Piece decoded = centred_piece(row, piece, levels);
    sum = add_product(decoded, values, sum);
  }
  return sum;
}
#endif

INLINE void store_panel(thread const TiledProduct& p, uint first_token, threadgroup const float* panel) {
  constant ProductArgs& args = *p.args;
  const uint column = p.index % OUTPUT_ROWS, row = p.first_row + column;
  if (row >= args.stack.rows) return;
  for (uint t = p.index / OUTPUT_ROWS; t < PANEL && first_token + t < p.share.count; t += THREADS / OUTPUT_ROWS) {
    const Member member = find_member(args, p.share, first_token + t, p.ids);
    const float factor = p.x_factors[p.share.batch * args.tokens + member.input];
    float sums[STACKS];
    UNROLL for (uint stack = 0; stack < STACKS; stack++) {
      const float sum = panel[t * TILE_ROWS + stack * OUTPUT_ROWS + column];
      sums[stack] = sum * factor;
#if defined(ELEMENT_F16) && BLOCK_VALUES > 1
      if (!is_finite(sum) && is_finite(factor)) {
        sums[stack] = sum_in_f32((stack == 0 ? p.w : p.w2) + weight_offset(args, p.share, row),
                                 p.x + input_offset(args, p.share, member), factor, args.stack.cols, p.levels);
      }
#endif
    }
    store_output(args, p.outputs, p.share, member, row, sums);
  }
}

// Tiles of tokens vary fastest in the grid, so that threadgroups that run together share their weights.
kernel void ENTRY_POINT(PRODUCT_PARAMETERS, uint simd_index [[simdgroup_index_in_threadgroup]]) {
  const uint3 group = group_at(args.origin, position);
  const Share share = find_share(args, group.x, group.z, ids, tiles, faults);
  if (share.count == 0) return;

  const Outputs outputs = {biases, biases2, scales, y};
  const Levels levels = share_levels(shared, index);
  const uint first_row = group.y * OUTPUT_ROWS, row = tile_row(index);
  Bytes own_row = (row < OUTPUT_ROWS ? w : w2) + weight_offset(args, share, first_row + row % OUTPUT_ROWS);
  const Member own = find_member(args, share, min(tile_token(index), share.count - 1), ids);
  device const Element4* own_token = (device const Element4*)(x + input_offset(args, share, own)) + token_quad(index);
  Bytes first_token = x + input_offset(args, share, find_member(args, share, 0, ids));
  const uint steps = groups_of(args.stack.cols, PIECE);

  const TiledProduct problem = {&args, w,         w2,    x,       x_factors, ids,         outputs,      levels,
                                share, first_row, index, own_row, own_token, first_token, steps * PIECE};
  multiply_tile(problem, steps, shared + TILE_OFFSET, index, simd_index);
}
