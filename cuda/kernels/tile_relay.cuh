// Passes a tile's sums from the blocks that began it to the one that has its last step.
// A block waits only for blocks before it, which have started, and which leave their sums before they wait themselves.
#pragma once
#include "tile_work.cuh"

inline float4* relayedSumsOf(const Parameters& p, u32 block) {
  return p.relayedSums + block * (32 * warps * octets) + threadIdx.x;
}

inline void leaveSums(const Parameters& p, const TileSums& sums) {
  float4* place = relayedSumsOf(p, blockIdx.x);
#pragma unroll
  for (int i = 0; i < octets; i++)
    __stcg(place + i * 32 * warps, float4{sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]});
  __syncwarp();
  if (isElected()) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(p.relayedWarps + blockIdx.x) : "memory");
}

// Adds the steps before a tile's first, from the nearest block back.
inline void takeSums(const Parameters& p, const Tile& tile, TileSums& sums) {
#pragma unroll 1
  for (u32 taken = 0, block = blockIdx.x; taken < tile.firstStep; taken += p.relaySteps.value) {
    block -= CLUSTER_BLOCKS;
    for (u32 ready = 0; ready < warps;)
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(ready) : "l"(p.relayedWarps + block) : "memory");
    const float4* place = relayedSumsOf(p, block);
#pragma unroll
    for (int i = 0; i < octets; i++) {
      const float4 left = __ldcg(place + i * 32 * warps);
      sums[4 * i] += left.x, sums[4 * i + 1] += left.y, sums[4 * i + 2] += left.z, sums[4 * i + 3] += left.w;
    }
  }
}
