// What happens to a sum on its way out.
#pragma once
#include "basics.cuh"

inline float silu(float gate) { return __fdividef(gate, 1 + __expf(-gate)); }

// An output too large to stay in L2 should not push the operands out of it.
#if STREAMED
#define STORE "st.global.cs"
#else
#define STORE "st.global"
#endif

// Predicated, since a branch around each store would cost several times the store.
inline void storeIf(bool wanted, float* place, float value) {
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %0, 0; @wanted " STORE ".f32 [%1], %2; }" ::"r"(u32(wanted)),
               "l"(place), "f"(value));
}

inline void storeIf(bool wanted, float* place, float first, float second) {
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %0, 0; @wanted " STORE
               ".v2.f32 [%1], {%2, %3}; }" ::"r"(u32(wanted)),
               "l"(place), "f"(first), "f"(second));
}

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
