// Up to 16 rows of F16 or BF16 times a matrix whose columns are contiguous. Its speed is that of reading the matrix,
// which goes from memory straight into the tensor cores' registers. A block takes STRIPS strips of 16 columns, and its
// warps take turns along the depth.
//
// A product may take the depth in any order that both operands share, so a thread's 16 bytes serve two whole products.
#include "gemm.cuh"

using Values = Run<VALUE, 8>;

constexpr int stepDepth = 64, blockColumns = 16 * STRIPS, blockRows = 8 * EIGHTS;
static_assert(WARPS * blockRows * blockColumns * sizeof(float) == SHARED_BYTES);

inline void multiplyAdd(float (&sums)[4], const u32* upper, const u32* lower, const u32* rows) {
#define MMA(type)                                                                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                  \
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(rows[0]), "r"(rows[1]))
  if constexpr (BRAIN) MMA("bf16");
  else MMA("f16");
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) gemm_few_rows(const __grid_constant__ Parameters p) {
  const u32 columnBlocks = (p.n + blockColumns - 1) / blockColumns, batch = blockIdx.x / columnBlocks;
  const u32 firstColumn = (blockIdx.x - batch * columnBlocks) * blockColumns;
  const u32 warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;

  // Eight lanes read 128 bytes of an even line, then of the odd one. Lines past the end repeat the last, and are not stored.
  const u32 piece = 8 * (threadIdx.x % 8), odd = line % 2;
  const Bits *leftBatch = p.leftValues + p.left.batches.offset(batch) + piece, *rightBatch = p.rightValues + p.right.batches.offset(batch) + piece;
  constexpr int sources = 2 * STRIPS + EIGHTS;
  const Bits* lines[sources][2];
#pragma unroll
  for (int i = 0; i < 2 * sources; i++) {
    const u32 index = i / 2 * 8 + line - odd + i % 2;
    lines[i / 2][i % 2] = i < 4 * STRIPS ? rightBatch + min(firstColumn + index, p.n - 1) * p.right.colStride
                                         : leftBatch + min(index - blockColumns, p.m - 1) * p.left.rowStride;
  }
  awaitPreviousKernel();
  admitNextKernel();

  float sums[STRIPS][EIGHTS][4] = {};
#pragma unroll 1
  for (u32 turn = warp * STEPS * stepDepth; turn < p.k; turn += WARPS * STEPS * stepDepth) {
    Values runs[STEPS][sources][2] = {};
#pragma unroll
    for (int i = 0; i < STEPS * sources * 2; i++) {
      const int step = i % STEPS, source = i / STEPS / 2, second = i / STEPS % 2;
      if (const u32 k = turn + step * stepDepth; k + piece < p.k) runs[step][source][second] = source < 2 * STRIPS ? Values::stream(lines[source][second] + k) : Values::load(lines[source][second] + k);
    }
#pragma unroll
    for (auto& step : runs) {
#pragma unroll
      for (int i = 0; i < sources * 4; i++) {
        u32 &first = step[i / 4][0].words.at[i % 4], &second = step[i / 4][1].words.at[i % 4];
        const u32 traded = __shfl_xor_sync(allLanes, odd ? first : second, 4);
        first = odd ? traded : first, second = odd ? second : traded;
      }
#pragma unroll
      for (int i = 0; i < 4 * STRIPS * EIGHTS; i++) {
        const int eight = i % EIGHTS, strip = i / EIGHTS % STRIPS, word = i / (EIGHTS * STRIPS) % 2 * 2, half = i / (2 * EIGHTS * STRIPS);
        multiplyAdd(sums[strip][eight], step[2 * strip][half].words.at + word, step[2 * strip + 1][half].words.at + word,
                    step[2 * STRIPS + eight][half].words.at + word);
      }
    }
  }

  extern __shared__ float sumsOfWarp[][blockRows][blockColumns];
#pragma unroll
  for (int i = 0; i < STRIPS * EIGHTS * 4; i++) {
    const int strip = i / (4 * EIGHTS), eight = i / 4 % EIGHTS;
    sumsOfWarp[warp][8 * eight + 2 * quarter + i % 2][16 * strip + i % 4 / 2 * 8 + line] = sums[strip][eight][i % 4];
  }
  __syncthreads();
#pragma unroll 1
  for (u32 output = threadIdx.x; output < p.m * blockColumns; output += 32 * WARPS) {
    const u32 row = output / blockColumns, column = output % blockColumns;
    float total = 0;
#pragma unroll
    for (int part = 0; part < WARPS; part++) total += sumsOfWarp[part][row][column];
    if (firstColumn + column < p.n) p.finish(total, batch, row, firstColumn + column);
  }
}
