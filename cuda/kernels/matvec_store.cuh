// Adds up the sums of a batch, and takes them to y.
// Every loop here is unrolled and free of branches, so that latencies overlap: nothing else is left to hide them.
#pragma once
#include "matvec_work.cuh"

// A thread has the same two rows and column of one strip in each round.
struct BatchWriter {
  static constexpr int roundStrips = multipliers / stripSums, rounds = (STRIPS + roundStrips - 1) / roundStrips;

  const Parameters& p;
  Shared& shared;
  const Batch& batch;
  u32 number;  // of the batch, among this block's
  u32 warp, thread;

  u32 index() const { return thread % stripSums; }
  u32 column() const { return index() / passSums * 4 + index() % passColumns; }
  u32 strip(int round) const { return thread / stripSums + round * roundStrips; }
  u32 readableStrip(int round) const { return min(strip(round), STRIPS - 1); }
  u32 row(int round, int second) const {
    return (batch.firstStrip + strip(round)) * stripRows + index() % passSums / passColumns * 2 + second;
  }

  template <class Visit>
  static void forEachSum(Visit visit) {
#pragma unroll
    for (int i = 0; i < rounds * projections; i++) visit(i / projections, i % projections);
  }

  float2 sumOfBlock(int round, int projection) const {
    float2 ofSegment[2] = {};
#pragma unroll
    for (int i = 0; i < ownSegments * warps; i++) {
      const BatchSums& ofWarp = shared.ofWarp[i % warps].partial[i / warps];
      ofSegment[i / warps] = ofSegment[i / warps] + ofWarp[readableStrip(round)][projection][index()];
    }
    return ofSegment[0] + ofSegment[1];
  }

  void store() const {
    if (warp * 32 >= min(batch.strips, u32(roundStrips)) * stripSums) return;
    float2 totals[rounds][projections];
    forEachSum([&](int round, int projection) { totals[round][projection] = sumOfBlock(round, projection); });

#if SPLIT > 1
    const Barrier gathered = {sharedAddress(&shared.gathering)};
    const auto ofSecond = [&](int round, int projection) {
      return &shared.secondSegment[readableStrip(round)][projection][index()];
    };
    if (blockIdx.x % SPLIT) {
      return forEachSum([&](int round, int projection) {
        if (strip(round) < batch.strips) gathered.send(0, ofSecond(round, projection), totals[round][projection]);
      });
    }
    if (thread == 0) gathered.arriveExpecting(batch.strips * stripSums * projections * sizeof(float2));
#endif

    const u32 outputRow = __shfl_sync(allLanes, batch.columns.outputRow, column());
    float* y = p.out.y + u64(outputRow) * p.output.width + p.weights.firstRow;
    Affine affines[rounds][projections][2];
    forEachSum([&](int round, int projection) {
      for (int second = 0; second < 2; second++) {
        affines[round][projection][second] =
            p.output.affine(p.out, projection, p.weights.firstMatrix + batch.columns.matrix,
                            p.weights.firstRow + min(row(round, second), p.weights.rows - 1));
      }
    });

#if SPLIT > 1
    gathered.await(number % 2);
    forEachSum([&](int round, int projection) {
      totals[round][projection] = totals[round][projection] + *ofSecond(round, projection);
    });
#endif

#pragma unroll
    for (int i = 0; i < rounds * 2; i++) {
      const int round = i / 2, second = i % 2;
      const auto result = [&](int projection) {
        const float2 total = totals[round][projection];
        return affines[round][projection][second](second ? total.y : total.x);
      };
      storeIf(strip(round) < batch.strips && column() < batch.columns.count && row(round, second) < p.weights.rows,
              y + row(round, second), GATE_UP ? silu(result(0)) * result(GATE_UP) : result(0));
    }
  }
};
