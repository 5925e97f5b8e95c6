// Decodes the rows that token ids name, a piece for each thread.
#include "faults.h"
#include "weights.h"

#define THREADS 64u

struct GatherArgs {
  Stack stack;
  Origin origin;
  uint unused;
};

kernel void gather_rows(device const uchar* w [[buffer(0)]], device const uint* ids [[buffer(1)]],
                        device float* y [[buffer(2)]], device atomic_uint* faults [[buffer(3)]],
                        constant GatherArgs& args [[buffer(4)]], threadgroup uchar* shared [[threadgroup(0)]],
                        uint3 position [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]]) {
  const uint3 group = group_at(args.origin, position);
  const uint token = group.y, id = ids[token], cols = args.stack.cols;
  const uint piece = group.x * THREADS + index;
  const Levels levels = share_levels(shared, index);
  if (id >= args.stack.all_rows) report_fault(faults, FAULT_OUT_OF_RANGE, token);
  if (id < args.stack.first_row || id - args.stack.first_row >= args.stack.rows || piece >= groups_of(cols, PIECE)) return;

  float4 values[QUADS];
  read_quads<0, QUADS>(w + (id - args.stack.first_row) * args.stack.row_bytes, piece, cols, levels, values);
  device float* row = y + ulong(token) * cols;
  UNROLL for (uint q = 0; q < QUADS; q++) {
    const uint column = column_of(piece, q, 0, RUN);
    if (is_whole(q, RUN) && (BLOCK_VALUES > 1 || column + 4 <= cols)) {
      *(device packed_float4*)(row + column) = packed_float4(values[q]);
    } else {
      UNROLL for (uint i = 0; i < 4; i++) {
        const uint single = column_of(piece, q, i, RUN);
        if (single < cols) row[single] = values[q][i];
      }
    }
  }
}
