// Many tokens: tiles of weight rows by TOKENS tokens. Its ceiling is the tensor cores.
//
// The last warpgroup fetches weights and staged activations, several slots ahead and across tiles. The others decode
// and multiply, each 64 rows and SPAN steps of a slot. Blocks work alone, or in one of two kinds of cluster:
//
//   split    SPLIT blocks share the steps of one tile, and so do LAYERS sets of warpgroups within each
//   paired   two blocks take neighbouring tiles of one panel, and each fetches half of its activations for both
//
// Tiles seldom divide evenly among the blocks. If RELAYED, the steps of the last ones are cut into equal legs, one
// for each cluster, whatever tiles they fall in (stream-K).
#include "tile_relay.cuh"
#include "tile_store.cuh"

// This takes issue slots from the warps beside it, so two warps share it: each has half of the strips, or a projection.
inline void fetchWeights(const Parameters& p, Shared& shared, u32 half) {
  if (!p.panelsPerMatrix.value) awaitPreviousKernel();
  const u64 policy = cachePolicy(p.panelsPerMatrix.value == 1);
  PacedFiller<WEIGHT_STAGES, FLIGHT, EARLY_FLIGHT> filler{shared.weightBarriers};
  forEachTile(p, [&](const Tile& tile) {
    const u32 first = min(tile.firstStrip + (GATE_UP ? 0 : half * layerWarps / 2), p.weights.strips);
    const u32 count = min(p.weights.strips - first, u32(layerWarps / 2));
    const u8* source =
        p.w[GATE_UP * half] + tile.matrix * p.weights.matrixBytes + p.weights.unitAt(first, tile.firstStep);
#pragma unroll 1
    for (u32 step = tile.firstStep; step < tile.endStep; step += slotSteps, source += slotSteps * unitBytes) {
      filler.fillNext([&](u32 slot, Barrier filled) {
        filled.fill<layerWarps / 2, slotSteps * unitBytes>(shared.rings.units[slot][half * layerWarps / 2], source,
                                                           tile.stepsOfSlot(step) * unitBytes, policy, count,
                                                           p.weights.stripBytes());
      });
    }
  });
  awaitPreviousKernel();
  admitNextKernel();
}

inline void fetchActivations(const Parameters& p, Shared& shared) {
  if (!p.panelsPerMatrix.value) awaitPreviousKernel();
  PacedFiller<ACTIVATION_STAGES, ACTIVATION_STAGES, ACTIVATION_STAGES, isPaired> filler{shared.activationBarriers};
  forEachTile(p, [&](const Tile& tile) {
#pragma unroll 1
    for (u32 step = tile.firstStep; step < tile.endStep; step += slotSteps) {
      const u8* source = p.panels + (u64(tile.panel) * p.weights.steps + step) * panelStepBytes;
      const u32 bytes = tile.stepsOfSlot(step) * panelStepBytes;
      filler.fillNext([&](u32 slot, Barrier filled) {
        awaitPreviousKernel();  // as late as can be, with the addresses worked out
        if constexpr (isPaired) return filled.fillTogether(shared.rings.activations[slot], source, bytes);
        filled.fill(shared.rings.activations[slot], source, bytes, cachePolicy(false));
      });
    }
  });
}

inline void multiplyTiles(const Parameters& p, Shared& shared, RowPair rows, u32 layer) {
  if (!p.panelsPerMatrix.value) awaitPreviousKernel();
  const Offsets first = Offsets(rows.firstPlace()).inRegisters(), offsets[2] = {first, GATE_UP ? first : first.ofOddRow()};
  RingCursor<WEIGHT_STAGES> weights;
  RingCursor<ACTIVATION_STAGES> staged;
  forEachTile(p, [&](const Tile& tile) {
    float rowFactors[2];
    for (int i = 0; i < 2; i++) {
      const u8* matrix = p.w[GATE_UP * i] + tile.matrix * p.weights.matrixBytes;
      rowFactors[i] = p.weights.factor(matrix, min(rows.inMatrix(tile, i), p.weights.rows - 1));
    }
    awaitPreviousKernel();
    if (threadIdx.x < TOKENS / 4) asm volatile("prefetch.global.L1 [%0];" ::"l"(tile.seats(p) + threadIdx.x * 4));

    TileSums sums = {};
    pin(sums);
    u32 previous = none;
#pragma unroll 1
    for (u32 step = tile.firstStep; step < tile.endStep; step += slotSteps, weights.advance(), staged.advance()) {
      shared.weightBarriers.awaitFilled(weights);
      Decoder<> decoders[SPAN][2];
#pragma unroll
      for (int i = 0; i < 2 * SPAN; i++) {
        const u8* unit = shared.rings.units[weights.slot][rows.unit(i % 2)][i / 2 * LAYERS + layer];
        decoders[i / 2][i % 2].prepare(Group::load(unit, offsets[i % 2]), rowFactors[i % 2]);
      }
      shared.activationBarriers.awaitFilled(staged);
#pragma unroll
      for (int i = 0; i < SPAN; i++) {
        const u32 own = i * LAYERS + layer;
        if ((LAYERS > 1 || i > 0) && step + own >= tile.endStep) break;
        multiplyStep(sums, decoders[i], sharedAddress(shared.rings.activations[staged.slot][own]), rows.lane, [&] {
          if (i == 0) shared.activationBarriers.release(previous, rows.lane);
        });
      }
      // The copy engine can overtake a load whose value has not been used yet, so the weights are held until here.
      shared.weightBarriers.release(weights.slot, rows.lane);
      previous = staged.slot;
    }
    finishProducts(sums);
    shared.activationBarriers.release(previous, rows.lane);
    if constexpr (RELAYED) {
      if (tile.endStep < p.weights.steps) return leaveSums(p, sums);
      takeSums(p, tile, sums);
    }
    storeTile(Writer(p, tile, rows, rowFactors), sums, shared, rows, layer);
  });
}

// The fetching warps need few registers, so on Hopper they hand theirs over when the others are short.
constexpr int launchRegisters = 65536 / threads / 8 * 8, fetchRegisters = 32;
constexpr int multiplyRegisters =
    smaller((launchRegisters * (WARPGROUPS + 1) - fetchRegisters) / WARPGROUPS / 8 * 8, 232);
constexpr bool tradesRegisters = HOPPER && launchRegisters < TERMS * (TOKENS / 2 + 64);

extern "C" __global__ void __launch_bounds__(threads, 1) CLUSTER tile(const __grid_constant__ Parameters p) {
  Shared& shared = sharedMemory<Shared>();
  const u32 warp = __shfl_sync(allLanes, threadIdx.x / 32, 0), lane = held(threadIdx.x % 32);
  if (warp == 0 && isElected()) shared.weightBarriers.initialize(2, warps);
  if (warp == 1 && isElected()) shared.activationBarriers.initialize(1, warps);
  if (SPLIT > 1 && warp == 2 && isElected()) Barrier{sharedAddress(&shared.gathering)}.initialize(32 * warps);
  publishBarriers();
  if constexpr (CLUSTER_BLOCKS > 1 && !OVERLAID) arriveInCluster(), awaitCluster();

  if (warp >= warps) {
    if constexpr (tradesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(fetchRegisters));
    if (warp < warps + 2) fetchWeights(p, shared, warp - warps);
    if (warp == warps + 2) fetchActivations(p, shared);
    finishFills();
  } else {
    if constexpr (tradesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(multiplyRegisters));
    multiplyTiles(p, shared, {warp % layerWarps, lane}, LAYERS > 1 ? warp / layerWarps : 0);
    // The other block's last releases must find this one still there.
    if constexpr (isPaired) arriveInCluster(), awaitCluster();
  }
}
