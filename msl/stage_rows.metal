// Copies activations into the workspace, a row for each threadgroup: in the order of the weights' pieces, and padded
// with zeros to whole pieces. A row of halves is first scaled by a power of two, so that no value leaves half's range.
#include "element.h"

struct StageArgs {
  ulong row_bytes, batch_bytes, head_bytes;
  Origin origin;
  uint cols, head_dim, batch_rows;
  uint run;
  uint unused;
};

INLINE float4 stored_quad(Bytes row, uint column, constant StageArgs& args) {
#ifdef INPUT_PERMUTED
  return bf16_quad(row + column / args.head_dim * args.head_bytes + column % args.head_dim * 2ul);
#else
  if (column + 4 <= args.cols) return f32_quad(row + column * 4ul);
  float4 quad = float4(0.0f);
  UNROLL for (uint i = 0; i < 3; i++) {
    if (column + i < args.cols) quad[i] = ((device const float*)row)[column + i];
  }
  return quad;
#endif
}

INLINE float4 input_quad(Bytes row, Bytes up_row, uint column, constant StageArgs& args) {
  const float4 quad = stored_quad(row, column, args);
#ifdef INPUT_SWIGLU
  return float4(silu(quad.x), silu(quad.y), silu(quad.z), silu(quad.w)) * stored_quad(up_row, column, args);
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
    const float4 quad = input_quad(x + offset, up + offset, 4 * q, args);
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
    const float4 quad = input_quad(x + offset, up + offset, quad_column(q / QUADS, q % QUADS, args.run), args);
    staged[ulong(row) * quads + q] = Element4(quad * scale);
  }
}
