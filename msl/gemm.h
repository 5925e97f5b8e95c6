// The operands and the epilogue of MatMul and Gemm.
#pragma once
#include "values.h"

#define RELU 1u
#define GELU 2u

struct View {
  Walk batches;
  ulong row_stride, col_stride;
};

INLINE ulong view_offset(constant View& view, uint batch, uint row, uint column) {
  return walk_offset(view.batches, batch) + row * view.row_stride + column * view.col_stride;
}

struct Gemm {
  View left, right, c;
  uint batches, m, n, k;
  uint has_c, has_bias, bias_stride, activation;
  float alpha, beta;
};

struct GemmArgs {
  Gemm gemm;
  Origin origin;
  uint groups;  // of the threads of gemv.metal
};

#define GEMM_PARAMETERS                                                                                         \
  device const uchar* left [[buffer(0)]], device const uchar* right [[buffer(1)]], device const uchar* c [[buffer(2)]], \
      device const uchar* bias [[buffer(3)]], device uchar* y [[buffer(4)]], constant GemmArgs& args [[buffer(5)]],     \
      threadgroup uchar* shared [[threadgroup(0)]], uint3 position [[threadgroup_position_in_grid]],            \
      uint index [[thread_index_in_threadgroup]]

// (1 + tanh u) / 2 is the logistic function of 2u, which in this form neither cancels nor overflows.
INLINE float gelu(float x) {
  const float decay = precise::exp(-1.5957691216f * abs(x) * fma(0.044715f * x, x, 1.0f));
  return x * (x < 0.0f ? decay : 1.0f) / (1.0f + decay);
}

struct Epilogue {
  constant Gemm* gemm;
  Bytes c, bias;
  device uchar* y;
  uint batch;
};

// Turns a sum into an output, and stores it.
INLINE void finish(Epilogue epilogue, float sum, uint row, uint column) {
  constant Gemm& gemm = *epilogue.gemm;
  float value = gemm.alpha * sum;
  if (gemm.has_c != 0) value = fma(gemm.beta, value_at(epilogue.c, OP_VALUES, view_offset(gemm.c, epilogue.batch, row, column)), value);
  if (gemm.has_bias != 0) value += value_at(epilogue.bias, OP_VALUES, column * gemm.bias_stride);
  if (gemm.activation == RELU && value < 0.0f) value = 0.0f;
  if (gemm.activation == GELU) value = gelu(value);
  store_value(epilogue.y, (ulong(epilogue.batch) * gemm.m + row) * gemm.n + column, value);
}
