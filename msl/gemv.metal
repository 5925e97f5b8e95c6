// One row times a matrix of any layout, which is read once. A threadgroup is groups of four columns by slices of the
// depth. If DEEP, quads are read along the depth; otherwise along the row. Sums meet in threadgroup memory in slice
// order, so the kernel runs at any SIMD width, and an output's bits do not depend on the other rows.
#include "gemm.h"

kernel void gemv(GEMM_PARAMETERS, uint3 threads [[threads_per_threadgroup]]) {
  constant Gemm& gemm = args.gemm;
  const uint3 place = group_at(args.origin, position);
  const uint slices = threads.x / args.groups, first_column = place.x * args.groups * 4;
  const uint group = DEEP != 0 ? index / slices : index % args.groups, slice = DEEP != 0 ? index % slices : index / args.groups;
  const uint column = first_column + 4 * group, columns = remaining(gemm.n, column);
  const uint depth = columns == 0 ? 0u : gemm.k;
  const ulong row = view_offset(gemm.left, place.z, place.y, 0), corner = view_offset(gemm.right, place.z, 0, column);

  float4 sums = float4(0.0f);
#if DEEP
  for (uint k = 4 * slice; k < depth; k += 4 * slices) {
    const float4 factors = quad_at(left, OP_VALUES, row + k * gemm.left.col_stride, gemm.left.col_stride, depth - k);
    UNROLL for (uint own = 0; own < 4; own++) {
      const float4 quad = quad_at(right, OP_VALUES, corner + min(own, columns - 1) * gemm.right.col_stride + k, 1, depth - k);
      UNROLL for (uint i = 0; i < 4; i++) sums[own] = fma(factors[i], quad[i], sums[own]);
    }
  }
#else
  for (uint k = slice; k < depth; k += slices) {
    const float4 quad = quad_at(right, OP_VALUES, corner + k * gemm.right.row_stride, gemm.right.col_stride, columns);
    sums = fma(float4(value_at(left, OP_VALUES, row + k * gemm.left.col_stride)), quad, sums);
  }
#endif

  threadgroup float* of_slices = (threadgroup float*)shared;
  UNROLL for (uint own = 0; own < 4; own++) of_slices[(slice * args.groups + group) * 4 + own] = sums[own];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const Epilogue epilogue = {&args.gemm, c, bias, y, place.z};
  for (uint output = index; output < min(4 * args.groups, gemm.n - first_column); output += threads.x) {
    float total = 0.0f;
    for (uint other = 0; other < slices; other++) total += of_slices[other * args.groups * 4 + output];
    finish(epilogue, total, place.y, first_column + output);
  }
}
