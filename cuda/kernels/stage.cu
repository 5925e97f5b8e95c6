// Converts activations for the tile kernel. One block takes one row, and scales it by a power of two
// so that any finite value fits a half.
#include "activations.cuh"
#include "staged.cuh"

struct Parameters {
  ActivationBuffers in;
  const u32* seatOfSlot;
  Seat* seats;
  u8* panels;
  Activations activations;
  u32 steps, firstMatrix;
  Divisor panelTokens;
  Divisor seatsPerMatrix;  // 0 for experts, whose seats are in seatOfSlot
};

// What the four threads of a tensor-core row multiply in one product: 4 values from each group of a step.
struct Slice {
  float4 quads[4];

  Slice(const Parameters& p, u64 rowAt, u32 index) {
#pragma unroll
    for (int group = 0; group < 4; group++)
      quads[group] = p.activations.quad(p.in, rowAt, index / 8 * 128 + group * 32 + sliceStart(index % 8));
  }

  float magnitude() const {
    return fmaxf(fmaxf(magnitudeOf(quads[0]), magnitudeOf(quads[1])),
                 fmaxf(magnitudeOf(quads[2]), magnitudeOf(quads[3])));
  }
};

extern "C" __global__ void __launch_bounds__(1024) stage(const __grid_constant__ Parameters p) {
  extern __shared__ u32 largestOfWarp[];
  const u32 lane = threadIdx.x % 32, slices = p.steps * 8;
  admitNextKernel();

  u32 row = blockIdx.x;
  if (p.seatsPerMatrix.value) {
    const u32 token = blockIdx.x % p.seatsPerMatrix, tokens = p.activations.rowsPerBatch.value;
    row = token < tokens ? (p.firstMatrix + blockIdx.x / p.seatsPerMatrix) * tokens + token : none;
  }
  const u64 rowAt = p.activations.rowAt(row);
  awaitPreviousKernel();
  if (row == none) {
    if (threadIdx.x == 0) p.seats[blockIdx.x] = {none, 0};
    return;
  }

  // The first slice stays in registers, so most rows are read once.
  Slice slice(p, rowAt, threadIdx.x);
  float magnitude = slice.magnitude();
  for (u32 index = threadIdx.x + blockDim.x; index < slices; index += blockDim.x)
    magnitude = fmaxf(magnitude, Slice(p, rowAt, index).magnitude());
  const u32 largest = __reduce_max_sync(allLanes, __float_as_uint(magnitude));
  if (lane == 0) largestOfWarp[threadIdx.x / 32] = largest;
  __syncthreads();
  const float factor = halfRangeFactor(__reduce_max_sync(allLanes, lane < blockDim.x / 32 ? largestOfWarp[lane] : 0));

  for (u32 index = threadIdx.x; index < slices; index += blockDim.x) {
    if (index != threadIdx.x) slice = Slice(p, rowAt, index);
    uint2 halves[4];
#pragma unroll
    for (int group = 0; group < 4; group++) {
      const float4 quad = slice.quads[group];
      halves[group] = {packHalves(quad.x * factor, quad.z * factor), packHalves(quad.y * factor, quad.w * factor)};
    }
    for (u32 use = 0; use < p.activations.uses.value; use++) {
      const u32 outputRow = row * p.activations.uses.value + use,
                seat = p.seatsPerMatrix.value ? blockIdx.x : p.seatOfSlot[outputRow];
      if (seat == none) continue;
      if (index == 0) p.seats[seat] = {outputRow, inversePowerOfTwo(factor)};
      u8* step = p.panels + (u64(seat / p.panelTokens) * p.steps + index / 8) * p.panelTokens.value * stagedStepBytes;
      const auto chunk = [&](int second) {
        return reinterpret_cast<uint4*>(
            step + stagedChunkAt(p.panelTokens.value, seat % p.panelTokens, index % 8 * 2 + second));
      };
      *chunk(0) = {halves[0].x, halves[1].x, halves[2].x, halves[3].x};
      *chunk(1) = {halves[0].y, halves[1].y, halves[2].y, halves[3].y};
    }
  }
}
