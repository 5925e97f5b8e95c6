// The arithmetic of the matvec schedule. A slice is one step of one column's activations, in shared memory.
// A column's sums never depend on the columns beside it.
#pragma once
#include "activations.cuh"
#include "decoder.cuh"

// Halves on tensor cores. Each slice has its own power-of-two factor, so any finite activation fits.
template <int units>
struct TensorSums {
  // The 64 bytes past the halves hold the inverse factor, and keep two columns in different banks.
  static constexpr int sliceBytes = 320, inverseAt = 256;

  float sums[units][4] = {};
  uint4 halves[4];
  float inverse[2];

  static void stage(u8* slice, float4 quad, int lane) {
    const float factor = halfRangeFactor(__reduce_max_sync(allLanes, __float_as_uint(magnitudeOf(quad))));
    *reinterpret_cast<uint2*>(slice + lane % 8 / 2 * 64 + lane / 8 * 16 + lane % 2 * 8) = scaledHalves(quad, factor);
    if (lane == 0) *reinterpret_cast<float*>(slice + inverseAt) = inversePowerOfTwo(factor);
  }

  void beginStep(const u8* slices, int lane) {
#pragma unroll
    for (int i = 0; i < 4; i++) halves[i] = *reinterpret_cast<const uint4*>(slices + lane / 4 % TOKENS * sliceBytes + i * 64 + lane % 4 * 16);
#pragma unroll
    for (int i = 0; i < 2; i++) inverse[i] = *reinterpret_cast<const float*>(slices + (lane % 4 * 2 + i) % TOKENS * sliceBytes + inverseAt);
  }

  void add(int unit, const Group (&groups)[2], const float (&rowFactors)[2]) {
    const Decoder<> upper(groups[0], rowFactors[0]), lower(groups[1], rowFactors[1]);
    float step[4] = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
      Fragment(upper, lower, 2 * i).multiplyInto(step, halves[i].x, halves[i].y);
      Fragment(upper, lower, 2 * i + 1).multiplyInto(step, halves[i].z, halves[i].w);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) sums[unit][i] = fmaf(step[i], inversePowerOfTwo(rowFactors[i / 2]) * inverse[i % 2], sums[unit][i]);
  }

  void save(float (*saved)[TOKENS][stripRows], int lane) const {
#pragma unroll
    for (int i = 0; i < units * 4; i++) {
      const int token = lane % 4 * 2 + i % 2;
      if (token < TOKENS) saved[i / 4][token][lane / 4 * 2 + i / 2 % 2] = sums[i / 4][i % 4];
    }
  }
};

// True F32, for F32 weights.
template <int units>
struct ExactSums {
  static constexpr int sliceBytes = 512;

  float sums[units][TOKENS][2] = {};
  const u8* quarter;

  static void stage(u8* slice, float4 quad, int lane) { *reinterpret_cast<float4*>(slice + lane % 8 * 64 + lane / 8 * 16) = quad; }

  void beginStep(const u8* slices, int lane) { quarter = slices + lane % 4 * 16; }

  void add(int unit, const Group (&groups)[2], const float (&)[2]) {
#pragma unroll
    for (int token = 0; token < TOKENS; token++) {
      float step[2] = {};
#pragma unroll
      for (int i = 0; i < groupValues; i += 4) {
        const float4 x = *reinterpret_cast<const float4*>(quarter + token * sliceBytes + i * 16);
#pragma unroll
        for (int row = 0; row < 2; row++) {
          const Group& w = groups[row];
          step[row] = fmaf(w.value(i), x.x, fmaf(w.value(i + 1), x.y, fmaf(w.value(i + 2), x.z, fmaf(w.value(i + 3), x.w, step[row]))));
        }
      }
      sums[unit][token][0] += step[0];
      sums[unit][token][1] += step[1];
    }
  }

  void save(float (*saved)[TOKENS][stripRows], int lane) const {
#pragma unroll
    for (int i = 0; i < units * TOKENS * 2; i++) {
      float sum = sums[i / 2 / TOKENS][i / 2 % TOKENS][i % 2];
      sum += __shfl_xor_sync(allLanes, sum, 1);
      sum += __shfl_xor_sync(allLanes, sum, 2);
      if (lane % 4 == 0) saved[i / 2 / TOKENS][i / 2 % TOKENS][lane / 4 * 2 + i % 2] = sum;
    }
  }
};

template <int units, bool exact = Codes::words == 32> struct Sums : TensorSums<units> {};
template <int units> struct Sums<units, true> : ExactSums<units> {};
