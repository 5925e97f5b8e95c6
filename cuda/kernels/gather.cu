// Decodes the rows that token ids name. A warp takes a few steps of one row, and a thread one quad of each.
#include "layout.cuh"

struct Parameters {
  const u8* table;
  const u32* ids;
  float* y;
  u32* faults;
  Weights weights;
  u32 columns, vocabulary, blocksPerToken, padding;
};

constexpr int warps = 8, warpSteps = 4;

template <class F = Format>
inline float4 decodeQuad(const u8* unit, Place place, u32 quad) {
  const auto word = [&](int plane, int index) {
    return *reinterpret_cast<const u32*>(unit + wordAt(plane, place, index));
  };
  float values[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    if constexpr (F::isFloat) {
      const u32 index = (4 * quad + i) * Codes::words / 32;
      values[i] = F::value(word(index / 4 * 4, index % 4) >> i * Codes::words % 32);
    } else {
      const u32 quarter = quad % 4, half = quad / 4;
      const u32 codes = F::Codes::bytes(
          [&](int plane) { return word(plane, quarter * planeWidth(Codes::words, plane) / 4); }, quarter, half);
      const ScaleBits<1> bits(unit, place);
      values[i] = weightOf<F>(field(codes, i, 8), bits.ofGroup(0), bits.ofStep, half);
    }
  }
  return {values[0], values[1], values[2], values[3]};
}

extern "C" __global__ void __launch_bounds__(warps * 32) gather(const __grid_constant__ Parameters p) {
  const u32 token = blockIdx.x / p.blocksPerToken, lane = threadIdx.x % 32;
  const u32 firstStep = (blockIdx.x % p.blocksPerToken * warps + threadIdx.x / 32) * warpSteps;
  awaitPreviousKernel();
  admitNextKernel();

  const u32 id = p.ids[token], row = id - p.weights.firstRow;
  if (id >= p.vocabulary) p.faults[outOfRange] = token + 1;
  if (row >= p.weights.rows) return;

  float4 quads[warpSteps];
#pragma unroll
  for (int i = 0; i < warpSteps; i++) {
    const u8* unit = p.table + p.weights.unitAt(row / stripRows, min(firstStep + i, p.weights.steps - 1));
    quads[i] = decodeQuad(unit, Place::ofRow(row % stripRows, lane / 8), lane % 8);
  }
#pragma unroll
  for (int i = 0; i < warpSteps; i++) {
    const u32 column = (firstStep + i) * stepValues + 4 * lane;
    float* y = p.y + u64(token) * p.columns + column;
    if (column >= p.columns) return;
    if (p.columns % 4 == 0) {
      *reinterpret_cast<float4*>(y) = quads[i];
    } else {
#pragma unroll
      for (int j = 0; j < 4; j++) {
        if (column + j < p.columns) y[j] = (&quads[i].x)[j];
      }
    }
  }
}
