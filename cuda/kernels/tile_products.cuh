// The two ways to multiply by a step of staged activations: wgmma on HOPPER, else mma.sync.
// Either way a warp multiplies 16 rows of weights, from registers, by TOKENS tokens, from shared memory.
#pragma once
#include "async.cuh"
#include "decoder.cuh"
#include "staged.cuh"

using TileSums = float[TOKENS / 2];

#if HOPPER
// A step has 8 slices, sent in batches. A batch runs while the next is decoded, and holds 4 registers a slice.
constexpr int batchSlices = BATCH;

template <int pending>
inline void awaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// A step of activations in shared memory.
struct StagedStep {
  // 128-byte swizzle, 1024 bytes from one octet of tokens to the next, and a leading offset that swizzling ignores.
  static constexpr u64 layout = u64(1) << 62 | u64(1024 >> 4) << 32 | 1 << 16;
  u64 descriptor;

  StagedStep(u32 address, u32) : descriptor((address & 0x3ffff) >> 4) {}

  void multiply(TileSums& sums, const Decoder<>& upper, const Decoder<>& lower, int firstSlice, int term) const {
    Fragment fragments[batchSlices];
#pragma unroll
    for (int i = 0; i < batchSlices; i++) fragments[i] = {upper, lower, firstSlice + i, term};
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < batchSlices; i++) {
      const Half2* weights = fragments[i].pair;
      const u64 slice = descriptor + (layout + stagedChunkAt(TOKENS, 0, 2 * (firstSlice + i)) / 16);
      asm volatile(WGMMA_TEXT
                   : WGMMA_SUMS
                   : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(slice));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    awaitProducts<1>();
  }
};

// Keeps the compiler from moving a use of the sums across this point.
inline void pin(TileSums& sums) {
#pragma unroll
  for (int i = 0; i < TOKENS / 2; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

inline void finishProducts(TileSums& sums) {
  awaitProducts<0>();
  pin(sums);
}
#else
constexpr int batchSlices = 2;

struct StagedStep {
  u32 address;
  u32 lane;

  void multiply(TileSums& sums, const Decoder<>& upper, const Decoder<>& lower, int firstSlice, int term) const {
    const Fragment fragments[2] = {{upper, lower, firstSlice, term}, {upper, lower, firstSlice + 1, term}};
    const u32 chunk = address + stagedChunkAt(TOKENS, lane % 8, 2 * firstSlice + lane / 8);
#pragma unroll
    for (int octet = 0; octet < TOKENS / 8; octet++) {
      Half2 x[4];
      loadMatrices(x, chunk + octet * 8 * stagedLineBytes);
      fragments[0].multiplyInto(sums + 4 * octet, x[0], x[1]);
      fragments[1].multiplyInto(sums + 4 * octet, x[2], x[3]);
    }
  }
};

inline void pin(TileSums&) {}
inline void finishProducts(TileSums&) {}
#endif

// Adds a step of a thread's two groups to its sums. When it calls begun(), all products of earlier steps have ended.
template <class Begun>
inline void multiplyStep(TileSums& sums, const Decoder<> (&groups)[2], u32 staged, u32 lane, Begun begun) {
  const auto add = [&](TileSums& total, int weightTerm, int activationTerm, bool isFirst) {
    const StagedStep activations{staged + activationTerm * TOKENS * stagedTermBytes, lane};
#pragma unroll
    for (int slice = 0; slice < 8; slice += batchSlices) {
      activations.multiply(total, groups[0], groups[1], slice, weightTerm);
      if (isFirst && slice == 0) begun();
    }
  };
#if TERMS == 1
  add(sums, 0, 0, true);
#else
  // Tensor cores cut off the bits that their sum has no room for, which over a whole row would exceed the bound for
  // F32. So each step starts from zero, with its small products.
  TileSums ofStep = {};
  pin(ofStep);
  add(ofStep, 1, 0, true), add(ofStep, 0, 1, false), add(ofStep, 0, 0, false);
  finishProducts(ofStep);
#pragma unroll
  for (int i = 0; i < TOKENS / 2; i++) sums[i] += ofStep[i];
#endif
}
