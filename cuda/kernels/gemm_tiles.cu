// A product of any layout in F32 tiles, for what cuBLASLt cannot describe and for machines without it.
// With no depth it applies just the epilogue.
#include "gemm.cuh"

constexpr int side = 64, stepDepth = 16, threads = 256, own = 4, fetches = side * stepDepth / threads;

// One step of an operand, by depth and then by row or column. The padding spreads transposing stores over the banks.
using Tile = float[stepDepth][side + 4];
static_assert(2 * sizeof(Tile) == SHARED_BYTES);

// Moves a thread's share of each step of an operand. Neighbouring threads follow its shorter stride.
struct Loader {
  const Bits* corner;
  u64 lineStride, depthStride;
  u32 lines;
  float values[fetches];

  uint2 place(int fetch) const {
    const u32 index = threadIdx.x + fetch * threads;
    return depthStride < lineStride ? uint2{index / stepDepth, index % stepDepth} : uint2{index % side, index / side};
  }

  void fetch(u32 k, u32 depth) {
#pragma unroll
    for (int i = 0; i < fetches; i++) {
      const auto [line, step] = place(i);
      values[i] = line < lines && k + step < depth ? valueAt(corner + line * lineStride + (k + step) * depthStride) : 0;
    }
  }

  void store(Tile& tile) const {
#pragma unroll
    for (int i = 0; i < fetches; i++) tile[place(i).y][place(i).x] = values[i];
  }
};

extern "C" __global__ void __launch_bounds__(threads) gemm_tiles(const __grid_constant__ Parameters p) {
  extern __shared__ __align__(16) Tile tiles[];
  const u32 across = (p.n + side - 1) / side, down = (p.m + side - 1) / side;
  const u32 firstColumn = blockIdx.x % across * side, firstRow = blockIdx.x / across % down * side, batch = blockIdx.x / across / down;
  const u32 ownColumn = threadIdx.x % (side / own) * own, ownRow = threadIdx.x / (side / own) * own;
  Loader left = {p.leftValues + p.left.offset(batch, firstRow, 0), p.left.rowStride, p.left.colStride, p.m - firstRow};
  Loader right = {p.rightValues + p.right.offset(batch, 0, firstColumn), p.right.colStride, p.right.rowStride, p.n - firstColumn};
  awaitPreviousKernel();
  admitNextKernel();

  float sums[own][own] = {};
  left.fetch(0, p.k), right.fetch(0, p.k);
  for (u32 k = 0; k < p.k; k += stepDepth) {
    __syncthreads();
    left.store(tiles[0]), right.store(tiles[1]);
    __syncthreads();
    left.fetch(k + stepDepth, p.k), right.fetch(k + stepDepth, p.k);
#pragma unroll
    for (int step = 0; step < stepDepth; step++) {
      const auto rows = Run<F32, own>::load(reinterpret_cast<u32*>(&tiles[0][step][ownRow]));
      const auto columns = Run<F32, own>::load(reinterpret_cast<u32*>(&tiles[1][step][ownColumn]));
#pragma unroll
      for (int i = 0; i < own * own; i++) sums[i / own][i % own] = fmaf(rows[i / own], columns[i % own], sums[i / own][i % own]);
    }
  }
#pragma unroll
  for (int i = 0; i < own * own; i++) {
    const u32 row = firstRow + ownRow + i / own, column = firstColumn + ownColumn + i % own;
    if (row < p.m && column < p.n) p.finish(sums[i / own][i % own], batch, row, column);
  }
}
