// The operands and the epilogue of MatMul and Gemm.
#pragma once
#include "values.cuh"

using Bits = VALUE::Bits;

inline float valueAt(const Bits* at) { return Run<VALUE, 1>::load(at)[0]; }

struct View {
  Walk batches;
  u64 rowStride, colStride;

  u64 offset(u32 batch, u32 row, u32 column) const { return batches.offset(batch) + row * rowStride + column * colStride; }
};

enum Activation { identity, relu, gelu };

struct Parameters {
  const Bits *leftValues, *rightValues, *cValues, *bias;
  Bits* y;
  float* sums;  // [row of y][split][column], between two launches
  View left, right, c;
  u32 batches, m, n, k, hasC, hasBias, biasStride, activation;
  float alpha, beta;
  u32 splits, splitDepth;

  // Turns a sum into an output, and stores it.
  void finish(float sum, u32 batch, u32 row, u32 column) const {
    float value = alpha * sum;
    if (hasC) value = fmaf(beta, valueAt(cValues + c.offset(batch, row, column)), value);
    if (hasBias) value += valueAt(bias + column * biasStride);
    if (activation == relu && value < 0) value = 0;
    // (1 + tanh u) / 2 = 1 / (1 + exp(-2u)), which loses nothing where tanh is near -1.
    if (activation == gelu) value /= 1 + expf(-1.5957691216f * value * fmaf(0.044715f * value, value, 1));
    Run<VALUE, 1>::round({value}).store(y + (u64(batch) * m + row) * n + column);
  }
};
