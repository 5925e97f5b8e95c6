// Repacks raw GGUF rows into the resident layout, losing nothing. One block takes one strip.
#include "layout.cuh"

struct Parameters {
  const u8* raw;  // whole rows, from the launch's first strip on
  u8* firstMatrix;
  Weights weights;
  u32 firstStrip, strips;  // of each matrix
  u32 rawStride, columns;
};

inline Group readGroup(const u8* row, u64 first, u32 columns) {
  Group group;
  if (first >= columns) return group;
  const auto blockOf = [&](u64 column) { return row + column / BLOCK_VALUES * BLOCK_BYTES; };
#pragma unroll
  for (int i = 0; i < groupValues; i++) {
    if (Format::isFloat && first + i >= columns) break;
    Codes::put(group.codes, i, Format::code(blockOf(first + (Format::isFloat ? i : 0)), first % BLOCK_VALUES + i));
  }
  group.groupBits = Format::groupBits(blockOf(first), first % BLOCK_VALUES);
  group.stepBits = Format::stepBits(blockOf(first));
  return group;
}

extern "C" __global__ void __launch_bounds__(1024) repack(const __grid_constant__ Parameters p) {
  __shared__ u32 largest[stripRows];
  const u32 rawMatrix = blockIdx.x / p.strips, rawStrip = blockIdx.x % p.strips, strip = p.firstStrip + rawStrip;
  const u32 row = threadIdx.x / 4 % stripRows, quarter = threadIdx.x % 4;
  const u64 rowBytes = u64(p.columns / BLOCK_VALUES) * BLOCK_BYTES;
  const u8* source = p.raw + rawMatrix * p.rawStride + (u64(rawStrip) * stripRows + row) * rowBytes;
  u8* matrix = p.firstMatrix + rawMatrix * p.weights.matrixBytes;
  const u32 columns = strip * stripRows + row < p.weights.rows ? p.columns : 0;
  if (threadIdx.x < stripRows) largest[threadIdx.x] = 0;
  __syncthreads();
  awaitPreviousKernel();

  float magnitude = 0;
  for (u32 step = threadIdx.x / unitGroups; step < p.weights.steps; step += blockDim.x / unitGroups) {
    u8* unit = matrix + p.weights.unitAt(strip, step);
    const Group group = readGroup(source, u64(step) * stepValues + quarter * groupValues, columns);
    group.store(unit, Place::ofRow(row, quarter));
#pragma unroll
    for (int i = 0; i < groupValues; i++) magnitude = fmaxf(magnitude, fabsf(group.value(i)));
  }
  atomicMax(&largest[row], __float_as_uint(magnitude));
  __syncthreads();

  if (threadIdx.x < stripRows) {
    // Halved, to leave room for a scale that is twice the largest weight.
    const float factor = Format::needsFactor ? halfRangeFactor(largest[threadIdx.x]) / 2 : 1;
    *reinterpret_cast<float*>(matrix + p.weights.factorAt(strip * stripRows + threadIdx.x)) = factor;
  }
}
