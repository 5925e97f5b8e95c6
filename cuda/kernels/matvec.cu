// Up to TOKENS columns in one launch. Its ceiling is the memory bandwidth.
//
// The blocks share out all (column group, strip) pairs evenly. One warp streams weights into a ring, from before
// the previous kernel ends. A slot of the ring is one strip's turn: SPAN steps for each of the other warps.
//
// K is cut into one or two segments. An output is summed over each warp's turns, then over the warps, then over the
// segments, so its bits depend on K alone. With SPLIT = 2 each block of a cluster takes one segment, and so reads
// half of the activations.
#include "matvec_activations.cuh"
#include "matvec_store.cuh"

inline void fetchWeights(const Parameters& p, Shared& shared, const ColumnGroups& groups) {
  const Weights& weights = p.weights;
  const u64 policy = cachePolicy(EXPERTS || p.selection.tokens <= TOKENS);
  PacedFiller<STAGES, FLIGHT, EARLY_FLIGHT> filler{shared.barriers};
  forEachBatch(p, groups, [&](const Batch& batch) {
    if (SPLIT > 1) arriveInCluster();
    for (Turn turn = Turn::start(weights); turn.steps(); turn = turn.next(weights)) {
#pragma unroll 1
      for (u32 i = 0; i < batch.strips * projections; i++) {
        const u8* matrix = p.w[i % projections] + batch.columns.matrix * weights.matrixBytes;
        const u32 strip = batch.firstStrip + i / projections;
        filler.fillNext([&](u32 slot, Barrier filled) {
          filled.fill(shared.units[slot], matrix + weights.unitAt(strip, turn.first), turn.steps() * unitBytes, policy);
        });
      }
    }
    if (SPLIT > 1) __syncwarp(), awaitCluster();
  });
  finishFills();
}

template <int width>
inline void multiplyBatch(const Parameters& p, Shared& shared, const Batch& batch, RingCursor<STAGES>& cursor, u32 warp,
                          u32 lane) {
  const u32 ownStep = warp * SPAN;
  constexpr int passes = Sums<width>::passes;
  Sums<width> sums(lane);
  const ActivationFetcher<width> activations{p, p.activations.rowAt(batch.columns.outputRow / p.activations.uses),
                                             batch.columns.count, ownStep, shared.ofWarp[warp].slices};
  Turn turn = Turn::start(p.weights);
  awaitPreviousKernel();
  activations.fetch(turn);
  // The next kernel starts about its start-up time before this one ends, so that its loads queue right behind our last.
  constexpr int leadSteps = larger(104 * 1024 / unitBytes, 3 * turnSteps), never = none >> 1;
  const int steps = ownSegments * Turn::middle(p.weights) * batch.strips * projections;
  int untilAdmission = batch.isLast ? steps - leadSteps : never;
  if (untilAdmission <= 0) admitNextKernel();
  for (u32 segmentEnd = 0, segment = none; turn.steps(); turn = turn.next(p.weights)) {
    const bool startsSegment = OVERLAID || turn.segmentEnd != segmentEnd, active = ownStep < turn.steps();
    segment += startsSegment, segmentEnd = turn.segmentEnd;
    if (active) activations.stage();
    sums.load(shared.ofWarp[warp].slices[0], lane);
    __syncwarp();
    activations.fetch(turn.next(p.weights));

    float2* partial = &shared.ofWarp[warp].partial[segment][0][0][lane / 4 * passColumns + lane % 4];
    const bool holdsSums = lane % 4 < smaller(width, 4);
    // A step past the turn's end has activations of zero, so any loaded unit will do.
    u32 unitAt[SPAN];
    for (int step = 0; step < SPAN; step++)
      unitAt[step] = (ownStep + step < turn.steps() ? ownStep + step : ownStep) * unitBytes;
    const auto takeStrips = [&](bool multiplies) {
#pragma unroll 1
      for (u32 i = 0; i < batch.strips * projections; i++, partial += stripSums, cursor.advance()) {
        float2 totals[passes] = {};
#pragma unroll
        for (int pass = 0; pass < passes; pass++) {
          if (holdsSums && !startsSegment) totals[pass] = partial[pass * passSums];
        }
        if ((untilAdmission -= turn.steps()) <= 0) admitNextKernel();
        SpanUnits units;
        for (int step = 0; step < SPAN; step++)
          units[step] = inOneRegister(shared.units[cursor.slot][0] + unitAt[step]);
        shared.barriers.awaitFilled(cursor);
        if (multiplies) sums.multiply(totals, units, lane);
        // These stores wait for every load from the slot, so they come first.
#pragma unroll
        for (int pass = 0; pass < passes; pass++) {
          if (holdsSums) partial[pass * passSums] = totals[pass];
        }
        shared.barriers.release(cursor.slot, lane);
      }
    };
    active ? takeStrips(true) : takeStrips(false);  // two loops, so that neither has a branch
  }
}

extern "C" __global__ void __launch_bounds__(multipliers + 32, RESIDENT) CLUSTER
    matvec(const __grid_constant__ Parameters p) {
  Shared& shared = sharedMemory<Shared>();
  const u32 lane = held(threadIdx.x % 32), warp = __shfl_sync(allLanes, threadIdx.x / 32, 0);
  if (warp == 0 && isElected()) shared.barriers.initialize(1, warps);
  if (SPLIT > 1 && warp == 1 && isElected()) Barrier{sharedAddress(&shared.gathering)}.initialize(1);
  publishBarriers();
  const ColumnGroups groups(p.selection, p.weights, shared.window, p.ids, p.faults,
                            blockIdx.x / SPLIT / p.selection.clustersPerWindow);
  if (warp == warps) return fetchWeights(p, shared, groups);

  RingCursor<STAGES> cursor;
  u32 batchesDone = 0;
  forEachBatch(p, groups, [&](const Batch& batch) {
    if (batchesDone) meet<multipliers>();
    // Once all of a cluster have begun a batch, its first block is ready for the sums of the second.
    if (SPLIT > 1) arriveInCluster();
    // Most experts have one token, for which there is cheaper arithmetic with the same bits.
    if (EXPERTS && TOKENS > 1 && batch.columns.count == 1) {
      multiplyBatch<1>(p, shared, batch, cursor, warp, lane);
    } else {
      multiplyBatch<TOKENS>(p, shared, batch, cursor, warp, lane);
    }
    meet<multipliers>();
    if (SPLIT > 1) awaitCluster();
    BatchWriter{p, shared, batch, batchesDone++, warp, warp * 32 + lane}.store();
  });
}
