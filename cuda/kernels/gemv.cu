// One row times a matrix of any layout, which is read once in runs of RUN values.
// A block's threads are GROUPS groups of columns by SLICES slices of the depth. If DEEP, runs lie along the depth
// and a thread has OWN columns; otherwise a run is the thread's columns. Blocks along y split the depth, and leave
// their sums to gemm_finish.
#include "gemm.cuh"

using Values = Run<VALUE, RUN>;

constexpr int threads = GROUPS * SLICES, blockColumns = GROUPS * OWN;
constexpr int runDepth = DEEP ? RUN : 1, runsPerStep = DEEP ? OWN : 1;
// Neighbouring threads read neighbouring memory.
constexpr int sliceStep = DEEP ? 1 : GROUPS, warpSlices = smaller(32 / sliceStep, SLICES), parts = SLICES / warpSlices;
static_assert(parts * blockColumns * sizeof(float) == SHARED_BYTES && (DEEP || OWN == RUN));

extern "C" __global__ void __launch_bounds__(threads, 1) gemv(const __grid_constant__ Parameters p) {
  const u32 columnBlocks = (p.n + blockColumns - 1) / blockColumns, flatRow = blockIdx.x / columnBlocks, split = blockIdx.y;
  const u32 batch = p.m == 1 ? flatRow : flatRow / p.m, row = flatRow - batch * p.m;
  const u32 firstColumn = (blockIdx.x - flatRow * columnBlocks) * blockColumns;
  const u32 group = DEEP ? threadIdx.x / SLICES : threadIdx.x % GROUPS, slice = threadIdx.x / sliceStep % SLICES;

  // Columns past the end repeat the last ones, and are not stored.
  const Bits *left = p.leftValues + p.left.offset(batch, row, 0), *matrix = p.rightValues + p.right.batches.offset(batch), *right[runsPerStep];
#pragma unroll
  for (int run = 0; run < runsPerStep; run++) right[run] = matrix + min(firstColumn + group * OWN + run, p.n - (DEEP ? 1 : RUN)) * p.right.colStride;
  const u64 depthStride = DEEP ? 1 : p.right.rowStride;
  constexpr u32 stepDepth = SLICES * runDepth;
  awaitPreviousKernel();
  admitNextKernel();

  float sums[OWN] = {};
  const auto takeSteps = [&]<int steps>(u32 k) {
    Values runs[steps][runsPerStep];
#pragma unroll
    for (int i = 0; i < steps * runsPerStep; i++) {
      runs[i / runsPerStep][i % runsPerStep] = Values::stream(right[i % runsPerStep] + (k + i / runsPerStep * stepDepth) * depthStride);
    }
#pragma unroll
    for (int step = 0; step < steps; step++, k += stepDepth) {
      const Values factors = LEFT_RUNS ? Values::load(left + k) : Values{};
#pragma unroll
      for (int i = 0; i < runDepth; i++) {
        const float factor = LEFT_RUNS ? factors[i] : valueAt(left + (k + i) * p.left.colStride);
#pragma unroll
        for (int own = 0; own < OWN; own++) sums[own] = fmaf(factor, DEEP ? runs[step][own % runsPerStep][i] : runs[step][0][own % RUN], sums[own]);
      }
    }
  };
  const u32 end = min(p.k, (split + 1) * p.splitDepth);
  u32 k = split * p.splitDepth + slice * runDepth;
#pragma unroll 1
  for (; k + (STEPS - 1) * stepDepth < end; k += STEPS * stepDepth) takeSteps.operator()<STEPS>(k);
#pragma unroll 1
  for (; STEPS > 1 && k < end; k += stepDepth) takeSteps.operator()<1>(k);

  extern __shared__ float sumsOfPart[][blockColumns];
#pragma unroll
  for (int own = 0; own < OWN; own++) {
#pragma unroll
    for (int distance = warpSlices / 2; distance > 0; distance /= 2) sums[own] += __shfl_xor_sync(allLanes, sums[own], distance * sliceStep);
    if (slice % warpSlices == 0) sumsOfPart[slice / warpSlices][group * OWN + own] = sums[own];
  }
  __syncthreads();
#pragma unroll 1
  for (u32 column = threadIdx.x; column < blockColumns && firstColumn + column < p.n; column += threads) {
    float total = 0;
#pragma unroll
    for (int part = 0; part < parts; part++) total += sumsOfPart[part][column];
    if (p.splits == 1) p.finish(total, batch, row, firstColumn + column);
    else p.sums[(u64(flatRow) * p.splits + split) * p.n + firstColumn + column] = total;
  }
}
