// What the product kernels share: their arguments, which rows a threadgroup takes, and the store.
#pragma once
#include "faults.h"
#include "weights.h"

// How output rows are dealt to threadgroups.
enum {
  DEAL_TOKENS = 0,  // neighbouring tokens of one batch
  DEAL_SLOTS = 1,   // one expert slot
  DEAL_LISTED = 2,  // one entry of the tile list: rows of one expert
};

struct ProductArgs {
  Stack stack;
  ulong x_row_bytes, x_batch_bytes;
  Origin origin;
  uint deal;
  uint tokens, top_k;
  uint outputs_per_input;
  uint has_bias, has_scale;
  uint lanes_log2;
};

// A buffer that the op lacks is bound to a placeholder, and is not read. Those that change from one op to the next
// come first, so that the host binds them in one call.
#define PRODUCT_PARAMETERS                                                                        \
  device const uchar* w [[buffer(0)]], device const uchar* x [[buffer(1)]],                       \
  device float* y [[buffer(2)]], device const uint* ids [[buffer(3)]],                            \
  device const uchar* w2 [[buffer(4)]], device const float* biases [[buffer(5)]],                 \
  device const float* biases2 [[buffer(6)]], device const float* scales [[buffer(7)]],            \
  device const float* x_factors [[buffer(8)]], device const uint4* tiles [[buffer(9)]],           \
  device atomic_uint* faults [[buffer(10)]], constant ProductArgs& args [[buffer(11)]],           \
  threadgroup uchar* shared [[threadgroup(0)]], uint3 position [[threadgroup_position_in_grid]],  \
  uint index [[thread_index_in_threadgroup]]

#ifdef PAIR_GATE_UP
#define STACKS 2u
#else
#define STACKS 1u
#endif

// Up to TOKENS output rows that use one matrix.
struct Share {
  uint matrix_id, batch;
  uint first, count;
};

// All threads of a group get the same answer. A count of 0 means that there is nothing to do.
INLINE Share find_share(constant ProductArgs& args, uint number, uint batch, device const uint* ids,
                        device const uint4* tiles, device atomic_uint* faults) {
  Share share;
  share.batch = batch;
  if (args.deal == DEAL_TOKENS) {
    share.matrix_id = args.stack.first_matrix + batch;
    share.first = number * TOKENS;
    share.count = min(args.tokens - share.first, uint(TOKENS));
  } else if (args.deal == DEAL_SLOTS) {
    share.matrix_id = ids[number];
    share.first = number;
    share.count = share.matrix_id >= args.stack.first_matrix && share.matrix_id - args.stack.first_matrix < args.stack.matrices ? 1u : 0u;
    if (share.matrix_id >= args.stack.all_matrices) report_fault(faults, FAULT_OUT_OF_RANGE, number / args.top_k);
  } else {
    const uint4 tile = tiles[number];
    share.matrix_id = tile.x;
    share.first = tile.y;
    share.count = tile.z;
  }
  return share;
}

// One row of a share: its row of y, and its row of x within the batch.
struct Member {
  uint output, input;
};

INLINE Member find_member(constant ProductArgs& args, Share share, uint place, device const uint* ids) {
  Member member;
  const uint row = share.first + place;
  if (args.deal == DEAL_TOKENS) {
    member.output = share.matrix_id * args.tokens + row;
    member.input = row;
  } else {
    member.output = args.deal == DEAL_SLOTS ? row : ids[ulong(share.matrix_id) * args.tokens + row];
    member.input = member.output / args.outputs_per_input;
  }
  return member;
}

// A row past the end stands for the last one, so that ragged edges need no branch until the store.
INLINE ulong weight_offset(constant ProductArgs& args, Share share, uint row) {
  return (share.matrix_id - args.stack.first_matrix) * args.stack.matrix_bytes +
         min(row, args.stack.rows - 1) * args.stack.row_bytes;
}

INLINE ulong input_offset(constant ProductArgs& args, Share share, Member member) {
  return share.batch * args.x_batch_bytes + member.input * args.x_row_bytes;
}

struct Outputs {
  device const float* biases;
  device const float* biases2;
  device const float* scales;
  device float* y;
};

// sums holds one sum for each stack.
INLINE void store_output(constant ProductArgs& args, Outputs outputs, Share share, Member member, uint row,
                         thread const float* sums) {
  const uint column = args.stack.first_row + row;
  const ulong bias_index = ulong(share.matrix_id) * args.stack.all_rows + column;
  const float scale = args.has_scale != 0 ? outputs.scales[share.matrix_id] : 1.0f;
  float value = fma(sums[0], scale, args.has_bias != 0 ? outputs.biases[bias_index] : 0.0f);
#ifdef PAIR_GATE_UP
  value = silu(value) * fma(sums[1], scale, args.has_bias != 0 ? outputs.biases2[bias_index] : 0.0f);
#endif
  outputs.y[ulong(member.output) * args.stack.all_rows + column] = value;
}
