// Adds up the F32 sums that another launch left, in as many splits as it made, and applies the epilogue.
#include "gemm.cuh"

constexpr int threads = 256;

extern "C" __global__ void __launch_bounds__(threads) gemm_finish(const __grid_constant__ Parameters p) {
  const u64 index = u64(blockIdx.x) * threads + threadIdx.x;
  const u32 flatRow = index / p.n, column = index - u64(flatRow) * p.n, batch = flatRow / p.m;
  const float* sums = p.sums + u64(flatRow) * p.splits * p.n + column;
  awaitPreviousKernel();
  admitNextKernel();
  if (batch >= p.batches) return;
  float total = 0;
#pragma unroll 16
  for (u32 split = 0; split < p.splits; split++) total += sums[u64(split) * p.n];
  p.finish(total, batch, flatRow - batch * p.m, column);
}
