// Activations as the tile kernel takes them: halves, in panels of tokens that share a matrix.
//
//   panel: | step 0 | step 1 | ... |        step: | 64 halves of each token | the other 64 of each token |
//
// Halves are in tensor-core order, with wgmma's 128-byte swizzle, so a step is one flat copy.
// For F32 weights, every value is the sum of two halves, its TERMS. A step's second terms follow its first.
#pragma once
#include "basics.cuh"

constexpr int stagedLineBytes = 128, stagedTermBytes = 2 * stagedLineBytes;

// Term 0 is the nearest half, and term 1 the nearest to what that leaves.
inline Half2 termOf(float first, float second, int term) {
  const Half2 nearest = packHalves(first, second);
  return term == 0 ? nearest : packHalves(first - halfToFloat(nearest), second - halfToFloat(nearest >> 16));
}

// A step is 8 slices, one for each product. A slice has 4 values of each group, from here on, in the order 0, 2, 1, 3.
constexpr int sliceStart(int slice) { return slice % 2 * 16 + slice / 2 * 4; }

// A token's place in a panel is a seat.
struct alignas(8) Seat {
  u32 outputRow;  // none if the seat is empty
  float inverseFactor;
};

// Where 16-byte chunk `chunk` (0 to 15) of a token lies in a step.
inline u32 stagedChunkAt(u32 panelTokens, u32 token, u32 chunk) {
  return (chunk / 8 * panelTokens + token) * stagedLineBytes + (chunk % 8 ^ token % 8) * 16;
}
