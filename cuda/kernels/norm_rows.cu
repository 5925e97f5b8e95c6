// The four norms. A team of TEAM threads takes a row, in runs of RUN values. Each thread holds a batch of HELD runs in
// registers. That is the whole row, read once, unless it is LONG. Its bits depend on the team, and not on the rows beside it.
#include "values.cuh"

using Value = Run<VALUE, RUN>;
using Scale = Run<SCALE, RUN>;
using Shift = Run<SHIFT, RUN>;
using Bias = Run<BIAS, RUN>;

struct Parameters {
  const Value::Bits *x, *skip;
  const Bias::Bits* bias;
  const Scale::Bits* scale;
  const Shift::Bits* shift;
  Value::Bits *y, *sum;
  float *mean, *inverse;
  u32 rows, width, hasSum, hasMean, hasInverse;
  float epsilon, overflowFactor;
  u32 padding;
  Walk skipRows;
};

enum Skip { noSkip, skipRow, skipValue };

constexpr int threads = TEAM <= 32 ? 128 : TEAM, teamWarps = TEAM / 32;
// With a shift, ptxas would take so many registers that under 1024 threads fit. Otherwise it does best unasked.
constexpr int leastBlocks = HAS_SHIFT && !EARLY ? 1024 / threads : 0;

// Every thread of the team gets the same sum of x, and if both, of y. Each call has its own slot of shared memory.
template <bool both>
float2 teamSums(float2 own, int slot) {
  const auto warpSums = [](float2 sums, int lanes) {
#pragma unroll
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      sums.x += __shfl_xor_sync(allLanes, sums.x, distance);
      if constexpr (both) sums.y += __shfl_xor_sync(allLanes, sums.y, distance);
    }
    return sums;
  };
  own = warpSums(own, smaller(TEAM, 32));
  if constexpr (teamWarps > 1) {
    extern __shared__ float2 sumsOfWarp[][32];
    const int lane = threadIdx.x % 32;
    if (lane == 0) sumsOfWarp[slot][threadIdx.x / 32] = own;
    __syncthreads();
    if constexpr (teamWarps > 8) {
      own = warpSums(lane < teamWarps ? sumsOfWarp[slot][lane] : float2{}, 32);
    } else {
      own = sumsOfWarp[slot][0];
#pragma unroll
      for (int warp = 1; warp < teamWarps; warp++) own = own + sumsOfWarp[slot][warp];
    }
  }
  return own;
}

extern "C" __global__ void __launch_bounds__(threads, leastBlocks) norm_rows(const __grid_constant__ Parameters p) {
  const u32 row = blockIdx.x * (threads / TEAM) + threadIdx.x / TEAM, first = threadIdx.x % TEAM * RUN;
  const u32 width = row < p.rows ? p.width : 0;
  const u64 start = u64(row) * p.width;
  const Value::Bits* skip = p.skip + (SKIP ? p.skipRows.offset(row) : 0);

  // Calls visit(column, index) for the runs of the batch at base. WHOLE says that none lies past the end of a row.
  u32 base = 0;
  const auto eachHeld = [&](auto visit) {
#pragma unroll
    for (int index = 0; index < HELD; index++) {
      if (const u32 column = base + first + index * TEAM * RUN; (WHOLE && TEAM > 32) || column < width) visit(column, index);
    }
  };
  // The first block has the parameters on their way for all, and for a single row, the row too.
  if (blockIdx.x == 0) {
    eachHeld([&](u32 column, int) {
      prefetchToL2(p.x + start + column), prefetchToL2(p.scale + column);
      if (SKIP == skipRow) prefetchToL2(skip + column);
      if (HAS_SHIFT) prefetchToL2(p.shift + column);
    });
  }
  awaitPreviousKernel();
  admitNextKernel();

  Value inputs[HELD];
  Scale scales[HELD];
  Shift shifts[HELD];
  const auto fetchParameters = [&](u32 column, int index) {
    scales[index] = Scale::load(p.scale + column);
    if (HAS_SHIFT) shifts[index] = Shift::load(p.shift + column);
  };
  const auto fetchBatch = [&] {
    Value skips[HELD];
    eachHeld([&](u32 column, int index) {
      inputs[index] = Value::stream(p.x + start + column);
      if (SKIP == skipRow) skips[index] = Value::stream(skip + column);
    });
    // Fetched EARLY the parameters cost no time, but their registers leave room for fewer rows on a multiprocessor.
    if (EARLY) eachHeld(fetchParameters);
    if (SKIP == noSkip) return;
    eachHeld([&](u32 column, int index) {
      const Bias bias = HAS_BIAS ? Bias::load(p.bias + column) : Bias{};
      float sums[RUN];
#pragma unroll
      for (int i = 0; i < RUN; i++) {
        sums[i] = inputs[index][i] + (SKIP == skipRow ? skips[index][i] : Run<VALUE, 1>::load(skip)[0]);
        if (HAS_BIAS) sums[i] += bias[i];
      }
      inputs[index] = Value::round(sums);
    });
  };
  const auto eachBatch = [&](auto visit) {
    if constexpr (LONG) {
#pragma unroll 1
      for (base = 0; base < width; base += HELD * TEAM * RUN) fetchBatch(), visit();
    } else {
      visit();
    }
  };
  if (!LONG) fetchBatch();

  // The variance is taken around a first estimate of the mean, which the same pass corrects.
  // A row whose sums overflow is measured again, scaled down.
  float factor = 1, estimate, correction, variance;
  // Returns the sum of the deviations, or if squares, the sum of their squares and then that one.
  const auto moments = [&]<bool squares>(int slot) {
    float2 own = {};
    eachBatch([&] {
      eachHeld([&](u32, int index) {
        float2 ofRun = {};
#pragma unroll
        for (int i = 0; i < RUN; i++) {
          const float deviation = fmaf(inputs[index][i], factor, -estimate);
          ofRun = {squares ? fmaf(deviation, deviation, ofRun.x) : ofRun.x + deviation, ofRun.y + deviation};
        }
        own = own + ofRun;
      });
    });
    return teamSums<CENTERED && squares>(own, slot);
  };
#pragma unroll 1
  for (int attempt = 0;; attempt++) {
    estimate = 0;
    if constexpr (CENTERED) estimate = __fdividef(moments.operator()<false>(2 * attempt).x, p.width);
    const float2 sums = moments.operator()<true>(2 * attempt + 1);
    correction = CENTERED ? sums.y / p.width : 0, variance = __fdividef(sums.x, p.width);
    const bool overflowed = !isfinite(variance);
    if (attempt == 1 || !__any_sync(allLanes, overflowed)) break;
    if (overflowed) factor = p.overflowFactor;
  }
  variance = fmaf(-correction, correction, variance);
  const float inverse = variance <= 0 ? rsqrtf(p.epsilon) * inversePowerOfTwo(factor) : rsqrtf(fmaf(p.epsilon * factor, factor, variance));

  eachBatch([&] {
    if (!EARLY) eachHeld(fetchParameters);
    eachHeld([&](u32 column, int index) {
      float outputs[RUN];
#pragma unroll
      for (int i = 0; i < RUN; i++) {
        const float normalized = (fmaf(inputs[index][i], factor, -estimate) - correction) * inverse;
        outputs[i] = HAS_SHIFT ? fmaf(normalized, scales[index][i], shifts[index][i]) : normalized * scales[index][i];
      }
      Value::round(outputs).store(p.y + start + column);
      if (SKIP && p.hasSum) inputs[index].store(p.sum + start + column);
    });
  });
  if (first == 0 && width != 0) {
    if (p.hasMean) p.mean[row] = (estimate + correction) * inversePowerOfTwo(factor);
    if (p.hasInverse) p.inverse[row] = inverse * factor;
  }
}
