// Copies activations into the workspace, a row for each threadgroup: in the order of the weights' pieces, and padded
// with zeros to whole pieces. A row of halves is first scaled by a power of two, so that no value leaves half's range.
#include "columns.h"
#include "element.h"

struct StageArgs {
  ulong row_bytes, batch_bytes, head_bytes;
  Origin origin;
  uint cols, head_dim, batch_rows;
  uint run;
  uint unused;
};

#ifdef INPUT_PERMUTED
INLINE ulong stored_at(uint column, constant StageArgs& args) {
  return column / args.head_dim * args.head_bytes + column % args.head_dim * 2ul;
}
INLINE float stored_value(Bytes at) { return widen_bf16(*(device const ushort*)at); }
INLINE float4 stored_values(Bytes at) { return bf16_quad(at); }
#else
INLINE ulong stored_at(uint column, constant StageArgs&) { return column * 4ul; }
INLINE float stored_value(Bytes at) { return *(device const float*)at; }
INLINE float4 stored_values(Bytes at) { return f32_quad(at); }
#endif

// Quads are numbered through the whole row.
INLINE float4 stored_quad(Bytes row, uint number, uint run, constant StageArgs& args) {
  const uint piece = number / QUADS, quad = number % QUADS, first = column_of(piece, quad, 0, run);
  if (is_whole(quad, run) && first + 4 <= args.cols) return stored_values(row + stored_at(first, args));
  float4 values = float4(0.0f);
  UNROLL for (uint i = 0; i < 4; i++) {
    const uint column = column_of(piece, quad, i, run);
    if (column < args.cols) values[i] = stored_value(row + stored_at(column, args));
  }
  return values;
}

INLINE float4 input_quad(Bytes row, Bytes up_row, uint number, uint run, constant StageArgs& args) {
  const float4 quad = stored_quad(row, number, run, args);
#ifdef INPUT_SWIGLU
  return float4(silu(quad.x), silu(quad.y), silu(quad.z), silu(quad.w)) * stored_quad(up_row, number, run, args);
#else
  return quad;
#endif
}

kernel void stage_rows(device const uchar* x [[buffer(0)]], device const uchar* up [[buffer(1)]],
                       device Element4* staged [[buffer(2)]], device float* factors [[buffer(3)]],
                       constant StageArgs& args [[buffer(4)]], threadgroup float* shared [[threadgroup(0)]],
                       uint3 position [[threadgroup_position_in_grid]], uint3 threads [[threads_per_threadgroup]],
                       uint index [[thread_index_in_threadgroup]]) {
  const uint3 group = group_at(args.origin, position);
  const ulong offset = group.y * args.batch_bytes + group.x * args.row_bytes;
  const uint row = group.y * args.batch_rows + group.x;
  const uint quads = groups_of(args.cols, PIECE) * QUADS;

  float scale = 1.0f, factor = 1.0f;
#ifdef ELEMENT_F16
  uint exponent = 15;  // the least for which both powers below are normal numbers
  for (uint q = index; q < quads; q += threads.x) {
    const float4 quad = input_quad(x + offset, up + offset, q, PIECE, args);
    UNROLL for (uint i = 0; i < 4; i++) exponent = max(exponent, exponent_bits(quad[i]));
  }
  const float simd_exponent = simd_max(float(exponent));
  if (index % 32 == 0) shared[index / 32] = simd_exponent;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint i = 0; i < threads.x / 32; i++) exponent = max(exponent, uint(shared[i]));
  // The largest value lands in [2^14, 2^15). A row that is not finite gets a factor that is not either.
  scale = as_type<float>((268 - exponent) << 23);
  factor = as_type<float>(exponent == 255 ? 0x7fc00000u : (exponent - 14) << 23);
#endif
  if (index == 0) factors[row] = factor;
  for (uint q = index; q < quads; q += threads.x) {
    const float4 quad = input_quad(x + offset, up + offset, q, args.run, args);
    staged[ulong(row) * quads + q] = Element4(quad * scale);
  }
}
