// What happens to a sum on its way out.
#pragma once
#include "basics.cuh"

inline float silu(float gate) { return __fdividef(gate, 1 + __expf(-gate)); }

// Index 1 is the up projection of a fused pair.
struct OutputBuffers {
  const float *bias[2], *scale[2];
  float* y;
};

struct Affine {
  float scale, bias;
  float operator()(float sum) const { return fmaf(sum, scale, bias); }
};

struct Output {
  u32 width;  // of a row of y, over all parts
  u32 hasBias, hasScale, padding;

  Affine affine(const OutputBuffers& buffers, int projection, u32 matrix, u32 row) const {
    return {hasScale ? buffers.scale[projection][matrix] : 1,
            hasBias ? buffers.bias[projection][u64(matrix) * width + row] : 0};
  }
};
