// Many tokens: tiles of 64*WARPGROUPS weight rows by TOKENS tokens. Its ceiling is the tensor cores.
//
// The last warpgroup fetches weights and staged activations, several steps ahead and across tiles; the
// others decode and multiply. With SPLIT > 1, a cluster of blocks shares the steps of one tile.
#include "tile_store.cuh"

// This takes issue slots from the warps beside it, so two warps share it: each has half of the strips, or a projection.
inline void fetchWeights(const Parameters& p, Shared& shared, u32 half) {
  if (!p.panelsPerMatrix.value) awaitPreviousKernel();
  const u64 policy = cachePolicy(p.panelsPerMatrix.value == 1);
  PacedFiller<WEIGHT_STAGES, FLIGHT> filler{shared.weightBarriers};
  forEachTile(p, [&](const Tile& tile) {
    const u32 first = min(tile.firstStrip + (GATE_UP ? 0 : half * warps / 2), p.weights.strips);
    const u32 count = min(p.weights.strips - first, u32(warps / 2));
    const u8* source =
        p.w[GATE_UP * half] + tile.matrix * p.weights.matrixBytes + p.weights.unitAt(first, tile.firstStep);
    // Unrolled, this loop gets a tail in which ptxas 13.0 drops the high half of a copy's address.
#pragma unroll 1
    for (u32 step = tile.firstStep; step < tile.endStep; step++, source += unitBytes) {
      filler.fillNext([&](u32 slot, Barrier filled) {
        filled.fill<warps / 2, unitBytes>(shared.units[slot][half * warps / 2], source, unitBytes, policy, count,
                                          p.weights.stripBytes());
      });
    }
  });
  awaitPreviousKernel();
  admitNextKernel();
}

inline void fetchActivations(const Parameters& p, Shared& shared) {
  constexpr int bytes = TOKENS * stagedStepBytes;
  awaitPreviousKernel();
  PacedFiller<ACTIVATION_STAGES> filler{shared.activationBarriers};
  forEachTile(p, [&](const Tile& tile) {
#pragma unroll 1
    for (u32 step = tile.firstStep; step < tile.endStep; step++) {
      const u8* source = p.panels + (u64(tile.panel) * p.weights.steps + step) * bytes;
      filler.fillNext(
          [&](u32 slot, Barrier filled) { filled.fill(shared.activations[slot], source, bytes, cachePolicy(false)); });
    }
  });
}

inline void multiplyTiles(const Parameters& p, Shared& shared, RowPair rows) {
  if (!p.panelsPerMatrix.value) awaitPreviousKernel();
  RingCursor<WEIGHT_STAGES> weights;
  RingCursor<ACTIVATION_STAGES> staged;
  forEachTile(p, [&](const Tile& tile) {
    float rowFactors[2];
    for (int i = 0; i < 2; i++) {
      const u8* matrix = p.w[GATE_UP * i] + tile.matrix * p.weights.matrixBytes;
      rowFactors[i] = p.weights.factor(matrix, min(rows.inMatrix(tile, i), p.weights.rows - 1));
    }
    awaitPreviousKernel();
    if (threadIdx.x < TOKENS / 4)
      asm volatile("prefetch.global.L1 [%0];" ::"l"(p.seats + u64(tile.panel) * TOKENS + threadIdx.x * 4));

    TileSums sums = {};
    pin(sums);
    u32 previous = none;
#pragma unroll 1
    for (u32 step = tile.firstStep; step < tile.endStep; step++, weights.advance(), staged.advance()) {
      shared.weightBarriers.awaitFilled(weights);
      const auto load = [&](int i) { return Group::load(shared.units[weights.slot][rows.unit(i)], rows.place(i)); };
      const Group groups[2] = {load(0), load(1)};
      shared.activationBarriers.awaitFilled(staged);
      const Decoder<> upper(groups[0], rowFactors[0]), lower(groups[1], rowFactors[1]);
      const StagedStep activations{sharedAddress(shared.activations[staged.slot]), rows.lane};
#pragma unroll
      for (int batch = 0; batch < 8 / batchSlices; batch++) {
        activations.multiply(sums, upper, lower, batch * batchSlices);
        // Only now has the last product of the step before ended.
        if (batch == 0) shared.activationBarriers.release(previous, rows.lane);
      }
      // The copy engine can overtake a load whose value has not been used yet, so the weights are held until here.
      shared.weightBarriers.release(weights.slot, rows.lane);
      previous = staged.slot;
    }
    finishProducts(sums);
    shared.activationBarriers.release(previous, rows.lane);
    storeTile(Writer(p, tile, rows, rowFactors), sums, shared);
  });
}

// The fetching warps need few registers, so on Hopper they hand theirs over when the others are short.
constexpr int launchRegisters = 65536 / threads / 8 * 8, fetchRegisters = 32;
constexpr int multiplyRegisters =
    smaller((launchRegisters * (WARPGROUPS + 1) - fetchRegisters) / WARPGROUPS / 8 * 8, 232);
constexpr bool tradesRegisters = HOPPER && launchRegisters < TOKENS / 2 + 64;

extern "C" __global__ void __launch_bounds__(threads, 1) CLUSTER tile(const __grid_constant__ Parameters p) {
  Shared& shared = sharedMemory<Shared>();
  const int warp = __shfl_sync(allLanes, threadIdx.x / 32, 0), lane = held(threadIdx.x % 32);
  if (warp == 0) shared.weightBarriers.initialize(2, warps);
  if (warp == 1) shared.activationBarriers.initialize(1, warps);
  if (SPLIT > 1 && threadIdx.x == 64) Barrier{sharedAddress(&shared.gathering)}.initialize(1);
  __syncthreads();

  if (warp >= warps) {
    if constexpr (tradesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(fetchRegisters));
    if (warp < warps + 2) fetchWeights(p, shared, warp - warps);
    if (warp == warps + 2) fetchActivations(p, shared);
    finishFills();
  } else {
    if constexpr (tradesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(multiplyRegisters));
    multiplyTiles(p, shared, {warp, lane});
  }
}
