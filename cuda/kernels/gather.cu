// Decodes the rows that token ids name. A warp takes 32 groups of one row.
#include "layout.cuh"

struct Parameters {
  const u8* table;
  const u32* ids;
  float* y;
  u32* faults;
  Weights weights;
  u32 columns, vocabulary, blocksPerToken, padding;
};

constexpr int warps = 4, paddedGroup = groupValues + 1;
static_assert(warps * 32 * paddedGroup * sizeof(float) == SHARED_BYTES);

extern "C" __global__ void __launch_bounds__(warps * 32) gather(const __grid_constant__ Parameters p) {
  extern __shared__ float values[][32][paddedGroup];
  const u32 token = blockIdx.x / p.blocksPerToken, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 firstGroup = (blockIdx.x % p.blocksPerToken * warps + warp) * 32;
  admitNextKernel();
  awaitPreviousKernel();

  const u32 id = p.ids[token], row = id - p.weights.firstRow;
  if (id >= p.vocabulary) p.faults[outOfRange] = token + 1;
  if (row >= p.weights.rows) return;

  if (const u32 step = (firstGroup + lane) / 4; step < p.weights.steps) {
    const Group group = Group::load(p.table + p.weights.unitAt(row / stripRows, step), groupIndex(row % stripRows, lane % 4));
#pragma unroll
    for (int i = 0; i < groupValues; i++) values[warp][lane][i] = group.value(i);
  }
  __syncwarp();
#pragma unroll
  for (int group = 0; group < 32; group++) {
    const u32 column = (firstGroup + group) * groupValues + lane;
    if (column < p.columns) p.y[u64(token) * p.columns + column] = values[warp][group][lane];
  }
}
