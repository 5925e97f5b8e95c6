// Weights times 1 to TOKENS rows of F32 activations, with each weight byte loaded once.
//
// A threadgroup is cut into teams of 8 to 64 lanes. A team takes ROWS rows of each stack, and its lanes take turns
// along them, a piece at a time. Sums meet in threadgroup memory in lane order, so the kernel runs at any SIMD
// width, and an output's bits depend on the team's size but not on ROWS or TOKENS.
#include "product.h"

#define THREADS 64u
#define STREAMS (ROWS * STACKS)
// The odd stride spreads the final reads over the memory banks.
#define SUM_STRIDE (THREADS + 1)

INLINE void read_activations(Bytes row, uint piece, thread float4* values) {
  Bytes first = row + 4 * ulong(column_of(piece, 0, 0, RUN));
  UNROLL for (uint q = 0; q < QUADS; q++) {
    if (is_whole(q, RUN)) {
      values[q] = f32_quad(first + 4 * column_of(0, q, 0, RUN));
    } else {
      UNROLL for (uint i = 0; i < 4; i++) values[q][i] = ((device const float*)row)[column_of(piece, q, i, RUN)];
    }
  }
}

kernel void matvec(PRODUCT_PARAMETERS) {
  const uint3 group = group_at(args.origin, position);
  const Share share = find_share(args, group.y, group.z, ids, tiles, faults);
  if (share.count == 0) return;
  const Levels levels = share_levels(shared, index);

  const uint lanes = 1u << args.lanes_log2, lane = index & (lanes - 1);
  const uint group_rows_log2 = 6 - args.lanes_log2 + ROWS / 2;  // ROWS is 1, 2 or 4
  const uint group_row = group.x << group_rows_log2;
  const uint team_row = group_row + (index >> args.lanes_log2) * ROWS;
  const uint cols = team_row < args.stack.rows ? args.stack.cols : 0u;

  Bytes weights[STREAMS];
  UNROLL for (uint s = 0; s < STREAMS; s++) {
    weights[s] = (s < ROWS ? w : w2) + weight_offset(args, share, team_row + s % ROWS);
  }
  Bytes inputs[TOKENS];
  float sums[TOKENS][STREAMS];
  UNROLL for (uint t = 0; t < TOKENS; t++) {
    inputs[t] = x + input_offset(args, share, find_member(args, share, min(t, share.count - 1), ids));
    UNROLL for (uint s = 0; s < STREAMS; s++) sums[t][s] = 0.0f;
  }

  for (uint piece = lane; piece < cols / PIECE; piece += lanes) {
    float4 values[QUADS];
#if TOKENS == 1
    // The activations stay in registers while the rows pass.
    read_activations(inputs[0], piece, values);
    UNROLL for (uint s = 0; s < STREAMS; s++) {
      const Piece decoded = centred_piece(weights[s], piece, levels);
      sums[0][s] = add_product(decoded, values, sums[0][s]);
    }
#else
    // The decoded rows stay in registers while the tokens pass.
    Piece decoded[STREAMS];
    UNROLL for (uint s = 0; s < STREAMS; s++) decoded[s] = centred_piece(weights[s], piece, levels);
    UNROLL for (uint t = 0; t < TOKENS; t++) {
      if (t < share.count) {
        read_activations(inputs[t], piece, values);
        UNROLL for (uint s = 0; s < STREAMS; s++) sums[t][s] = add_product(decoded[s], values, sums[t][s]);
      }
    }
#endif
  }
#if BLOCK_VALUES == 1
  for (uint column = cols / PIECE * PIECE + lane; column < cols; column += lanes) {
    UNROLL for (uint s = 0; s < STREAMS; s++) {
      const float weight = float_value(weights[s] + ulong(column) * BLOCK_BYTES);
      UNROLL for (uint t = 0; t < TOKENS; t++) {
        sums[t][s] = fma(weight, ((device const float*)inputs[t])[column], sums[t][s]);
      }
    }
  }
#endif

  threadgroup float* lane_sums = (threadgroup float*)(shared + LEVELS_BYTES);
  UNROLL for (uint t = 0; t < TOKENS; t++) {
    UNROLL for (uint s = 0; s < STREAMS; s++) lane_sums[(t * STREAMS + s) * SUM_STRIDE + index] = sums[t][s];
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  const Outputs outputs = {biases, biases2, scales, y};
  for (uint output = index; output < share.count << group_rows_log2; output += THREADS) {
    const uint t = output >> group_rows_log2, row = output - (t << group_rows_log2);
    if (group_row + row >= args.stack.rows) continue;
    float totals[STACKS];
    UNROLL for (uint stack = 0; stack < STACKS; stack++) {
      threadgroup const float* team = lane_sums + (t * STREAMS + stack * ROWS + row % ROWS) * SUM_STRIDE + row / ROWS * lanes;
      totals[stack] = 0.0f;
      for (uint i = 0; i < lanes; i += 4) totals[stack] += (team[i] + team[i + 1]) + (team[i + 2] + team[i + 3]);
    }
    store_output(args, outputs, share, find_member(args, share, t, ids), group_row + row, totals);
  }
}
