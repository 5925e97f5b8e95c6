// The four norms, a row for each threadgroup. A thread keeps its first HELD quads in registers and reads the rest
// again in each pass. Sums meet in threadgroup memory in a fixed order, so the kernel runs at any SIMD width.
#include "values.h"

#define HELD 8u
#define FAN 16u  // divides the threads

struct NormArgs {
  Walk skip_rows;
  Origin origin;
  uint width, centered;
  uint has_skip, skip_stride, has_bias, has_shift, has_sum, has_mean, has_inverse;
  uint scale_type, shift_type, bias_type;
  float epsilon, overflow_factor;
  uint unused;
};

struct Row {
  constant NormArgs* args;
  Bytes x, skip, bias;
  ulong start, skip_start;
  uint index, threads;
  float4 held[HELD];
};

// Returns the input after the additions, as it is stored.
INLINE float4 input_quad(thread const Row& row, uint column) {
  constant NormArgs& args = *row.args;
  const uint count = args.width - column;
  float4 quad = quad_at(row.x, OP_VALUES, row.start + column, 1, count);
  if (args.has_skip == 0) return quad;
  quad += quad_at(row.skip, OP_VALUES, row.skip_start + column * args.skip_stride, args.skip_stride, count);
  if (args.has_bias != 0) quad += quad_at(row.bias, args.bias_type, column, 1, count);
  return float4(rounded(quad.x), rounded(quad.y), rounded(quad.z), rounded(quad.w));
}

// Runs a statement for each of the thread's quads, with its column.
#define EACH_QUAD(row, statement)                                                                          \
  UNROLL for (uint turn = 0; turn < HELD; turn++) {                                                        \
    const uint column = 4 * (turn * row.threads + row.index);                                              \
    if (column < row.args->width) {                                                                        \
      const float4 quad = row.held[turn];                                                                  \
      statement;                                                                                           \
    }                                                                                                      \
  }                                                                                                        \
  for (uint column = 4 * (HELD * row.threads + row.index); column < row.args->width; column += 4 * row.threads) { \
    const float4 quad = input_quad(row, column);                                                           \
    statement;                                                                                             \
  }

INLINE float2 quad_moments(float4 quad, uint count, float factor, float estimate) {
  float2 sums = float2(0.0f);
  UNROLL for (uint i = 0; i < 4; i++) {
    const float deviation = i < count ? fma(quad[i], factor, -estimate) : 0.0f;
    sums = float2(sums.x + deviation, fma(deviation, deviation, sums.y));
  }
  return sums;
}

// Gives every thread the row's means of x * factor - estimate and of its square.
INLINE float2 moments(thread const Row& row, float factor, float estimate, threadgroup float2* shared) {
  float2 sums = float2(0.0f);
  EACH_QUAD(row, sums += quad_moments(quad, row.args->width - column, factor, estimate))
  shared[FAN + row.index] = sums;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (row.index < FAN) {
    for (uint other = row.index + FAN; other < row.threads; other += FAN) sums += shared[FAN + other];
    shared[row.index] = sums;
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  sums = float2(0.0f);
  UNROLL for (uint i = 0; i < FAN; i++) sums += shared[i];
  return sums / float(row.args->width);
}

struct Terms {
  float factor, estimate, correction, inverse;
};

INLINE void store_outputs(thread const Row& row, Terms terms, float4 quad, uint column, Bytes scale, Bytes shift,
                          device uchar* y, device uchar* sum) {
  constant NormArgs& args = *row.args;
  const uint count = args.width - column;
  float4 output = (quad * terms.factor - terms.estimate - terms.correction) * terms.inverse;
  output *= quad_at(scale, args.scale_type, column, 1, count);
  if (args.has_shift != 0) output += quad_at(shift, args.shift_type, column, 1, count);
  store_quad(y, row.start + column, count, output);
  if (args.has_sum != 0) store_quad(sum, row.start + column, count, quad);
}

kernel void norm_rows(device const uchar* x [[buffer(0)]], device const uchar* skip [[buffer(1)]],
                      device const uchar* bias [[buffer(2)]], device const uchar* scale [[buffer(3)]],
                      device const uchar* shift [[buffer(4)]], device uchar* y [[buffer(5)]],
                      device uchar* sum [[buffer(6)]], device float* means [[buffer(7)]],
                      device float* inverses [[buffer(8)]], constant NormArgs& args [[buffer(9)]],
                      threadgroup float2* shared [[threadgroup(0)]], uint3 position [[threadgroup_position_in_grid]],
                      uint3 threads [[threads_per_threadgroup]], uint index [[thread_index_in_threadgroup]]) {
  const uint number = group_at(args.origin, position).x;
  Row row = {&args, x, skip, bias, ulong(number) * args.width, walk_offset(args.skip_rows, number), index, threads.x, {}};
  UNROLL for (uint turn = 0; turn < HELD; turn++) {
    const uint column = 4 * (turn * threads.x + index);
    if (column < args.width) row.held[turn] = input_quad(row, column);
  }

  // The variance is taken around a first estimate of the mean, which the same pass corrects.
  // A row whose sums overflow is measured again, scaled down.
  Terms terms = {1.0f, 0.0f, 0.0f, 0.0f};
  float2 means_of;
  for (uint attempt = 0;; attempt++) {
    if (args.centered != 0) terms.estimate = moments(row, terms.factor, 0.0f, shared).x;
    means_of = moments(row, terms.factor, terms.estimate, shared);
    if (attempt == 1 || is_finite(means_of.y)) break;
    terms.factor = args.overflow_factor;
  }
  if (args.centered != 0) terms.correction = means_of.x;
  const float variance = fma(-terms.correction, terms.correction, means_of.y);
  terms.inverse = variance <= 0.0f ? precise::rsqrt(args.epsilon) / terms.factor
                                   : precise::rsqrt(fma(args.epsilon * terms.factor, terms.factor, variance));

  EACH_QUAD(row, store_outputs(row, terms, quad, column, scale, shift, y, sum))
  if (index == 0 && args.has_mean != 0) means[number] = (terms.estimate + terms.correction) / terms.factor;
  if (index == 0 && args.has_inverse != 0) inverses[number] = terms.inverse * terms.factor;
}
