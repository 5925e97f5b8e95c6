// Up to TOKENS columns in one launch. Its ceiling is the memory bandwidth.
//
// The blocks share out all (column group, strip) pairs evenly. One warp streams weights into a ring, from before
// the previous kernel ends. A slot of the ring is one strip's turn: SPAN steps for each of the other warps.
//
// K is cut into one or two segments. An output is summed over each warp's turns, then over the warps, then over the
// segments, so its bits depend on K alone. With SPLIT = 2 each block of a cluster takes one segment, and so reads
// half of the activations.
#include "async.cuh"
#include "columns.cuh"
#include "epilogue.cuh"
#include "matvec_sums.cuh"

struct Parameters {
  const u8* w[2];
  ActivationBuffers in;
  OutputBuffers out;
  const u32* ids;
  u32* faults;
  Weights weights;
  Activations activations;
  Output output;
  Selection selection;
};

constexpr int warps = WARPS, projections = GATE_UP + 1, turnSteps = warps * SPAN, multipliers = 32 * warps;
constexpr int ownSegments = SEGMENTS / SPLIT, passColumns = smaller(TOKENS, 4);

// The sums of a strip, for one pair of rows and one column at a time.
constexpr int passSums = stripRows / 2 * passColumns, stripSums = stripRows / 2 * TOKENS;
using BatchSums = float2[STRIPS][projections][stripSums];

struct Shared {
  u8 units[STAGES][turnSteps][unitBytes];
  u8 slices[warps][TOKENS][Sums<TOKENS>::sliceBytes];
  BatchSums partial[ownSegments][warps];
#if SPLIT > 1
  BatchSums secondSegment;
#endif
  Window window;
  RingBarriers<STAGES> barriers;
  alignas(16) u64 gathering;
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the planner has another size for this kernel");

// The steps of one turn.
struct Turn {
  u32 first, segmentEnd;

  static u32 middle(const Weights& weights) { return (weights.steps + SEGMENTS - 1) / SEGMENTS; }
  static Turn start(const Weights& weights) {
    return blockIdx.x % SPLIT ? Turn{middle(weights), weights.steps} : Turn{0, middle(weights)};
  }
  Turn next(const Weights& weights) const {
    if (first + turnSteps < segmentEnd) return {first + turnSteps, segmentEnd};
    return {segmentEnd, ownSegments == 1 ? segmentEnd : weights.steps};
  }
  u32 steps() const { return min(segmentEnd - first, u32(turnSteps)); }
};

// Up to STRIPS strips for one group of columns.
struct Batch {
  Columns columns;
  u32 firstStrip, strips;
  bool isLast;
};

template <class Visit>
inline void forEachBatch(const Parameters& p, const ColumnGroups& groups, Visit visit) {
  const Divisor& clusters = p.selection.clustersPerWindow;
  const u32 cluster = blockIdx.x / SPLIT % clusters, pairs = groups.count * p.weights.strips;
  const u32 share = pairs / clusters, extra = pairs % clusters, begin = cluster * share + min(cluster, extra);
  u32 group = begin / p.selection.strips, strip = begin % p.selection.strips;
#pragma unroll 1
  for (u32 left = share + (cluster < extra); left > 0;) {
    const u32 strips = min(min(left, p.weights.strips - strip), u32(STRIPS));
    const Batch batch = {groups[group], strip, strips, strips == left};
    if (batch.columns.count) visit(batch);
    left -= batch.strips, strip += batch.strips;
    if (strip == p.weights.strips) strip = 0, group++;
  }
}

inline void fetchWeights(const Parameters& p, Shared& shared, const ColumnGroups& groups) {
  const Weights& weights = p.weights;
  const u64 policy = cachePolicy(EXPERTS || p.selection.tokens <= TOKENS);
  PacedFiller<STAGES, FLIGHT> filler{shared.barriers};
  forEachBatch(p, groups, [&](const Batch& batch) {
    for (Turn turn = Turn::start(weights); turn.steps(); turn = turn.next(weights)) {
#pragma unroll 1
      for (u32 i = 0; i < batch.strips * projections; i++) {
        const u8* matrix = p.w[i % projections] + batch.columns.matrix * weights.matrixBytes;
        const u32 strip = batch.firstStrip + i / projections;
        const auto source = [&](int) { return matrix + weights.unitAt(strip, turn.first); };
        filler.fill<1>(shared.units, turn.steps() * unitBytes, source, policy);
      }
    }
  });
  finishFills();
}

// Reads each turn's activations while the turn before it is multiplied.
template <int width>
struct ActivationFetcher {
  static constexpr int together = smaller(width, 4);

  const Parameters& p;
  u64 rowAt;  // of column `lane`
  u32 columns, ownStep;
  u8 (&slices)[TOKENS][Sums<TOKENS>::sliceBytes];

  float4* fetched(int column, int step) const {
    return reinterpret_cast<float4*>(slices[column] + Sums<TOKENS>::fetchedAt) + step * 32 + threadIdx.x % 32;
  }

  void fetch(Turn turn) const {
    if (ownStep >= turn.steps()) return;
#pragma unroll
    for (int column = 0; column < width; column++) {
      if (column >= columns) break;
      const u64 row = __shfl_sync(allLanes, rowAt, column);
#pragma unroll
      for (int step = 0; step < SPAN; step++) {
        const u32 first = ownStep + step < turn.steps() ? (turn.first + ownStep + step) * stepValues + threadIdx.x % 32 * 4 : none;
        if constexpr (Input::INPUT == Input::rows) {
          const bool inside = first < p.activations.columns;
          copyAsync(sharedAddress(fetched(column, step)), p.in.x + row + (inside ? first : 0) * sizeof(float), inside);
        } else {
          *fetched(column, step) = p.activations.quad(p.in, row, first);
        }
      }
    }
  }

  void stage() const {
    awaitOwnCopies();
    // Columns go in fours, with no branch between them, so that their latencies overlap. Spare ones do no harm.
#pragma unroll
    for (int first = 0; first < width; first += together) {
      if (first >= columns) break;
      Quads quads[together];
#pragma unroll
      for (int i = 0; i < together * SPAN; i++) quads[i / SPAN][i % SPAN] = *fetched(first + i / SPAN, i % SPAN);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < together; i++) Sums<width>::stage(slices[first + i], quads[i], threadIdx.x % 32);
    }
    __syncwarp();
  }
};

template <int width>
inline void multiplyBatch(const Parameters& p, Shared& shared, const Batch& batch, RingCursor<STAGES>& cursor, u32 warp, u32 lane) {
  const u32 ownStep = warp * SPAN;
  constexpr int passes = Sums<width>::passes;
  Sums<width> sums(lane);
  const ActivationFetcher<width> activations{p, p.activations.rowAt(batch.columns.outputRow / p.activations.uses), batch.columns.count, ownStep, shared.slices[warp]};
  Turn turn = Turn::start(p.weights);
  awaitPreviousKernel();
  activations.fetch(turn);
  // The next kernel starts about its start-up time before this one ends, so that its loads queue right behind our last.
  constexpr int leadSlots = larger(80 * 1024 / (turnSteps * unitBytes), 3);
  const u32 slots = ownSegments * ((Turn::middle(p.weights) + turnSteps - 1) / turnSteps) * batch.strips * projections;
  u32 untilAdmission = batch.isLast ? slots - min(slots, u32(leadSlots)) : none;
  if (untilAdmission == 0) admitNextKernel();
  for (u32 segmentEnd = 0, segment = none; turn.steps(); turn = turn.next(p.weights)) {
    const bool startsSegment = turn.segmentEnd != segmentEnd, active = ownStep < turn.steps();
    segment += startsSegment, segmentEnd = turn.segmentEnd;
    if (active) activations.stage();
    sums.load(shared.slices[warp][0], lane);
    __syncwarp();
    activations.fetch(turn.next(p.weights));

    float2* partial = &shared.partial[segment][warp][0][0][lane / 4 * passColumns + lane % 4];
    const bool holdsSums = lane % 4 < smaller(width, 4);
#pragma unroll 1
    for (u32 i = 0; i < batch.strips * projections; i++, partial += stripSums, cursor.advance()) {
      float2 totals[passes] = {};
      for (int pass = 0; pass < passes && holdsSums && !startsSegment; pass++) totals[pass] = partial[pass * passSums];
      if (--untilAdmission == 0) admitNextKernel();
      shared.barriers.awaitFilled(cursor);
      if (active) {
        // A step past the turn's end has activations of zero, so any loaded unit will do.
        SpanUnits units;
        for (int step = 0; step < SPAN; step++) units[step] = shared.units[cursor.slot][ownStep + step < turn.steps() ? ownStep + step : ownStep];
        sums.multiply(totals, units, lane);
      }
      shared.barriers.release(cursor.slot);
      for (int pass = 0; pass < passes && holdsSums; pass++) partial[pass * passSums] = totals[pass];
    }
  }
}

inline void storeBatch(const Parameters& p, Shared& shared, const Batch& batch, u32 warp, u32 lane) {
  const u32 count = batch.strips * stripSums;
  const Barrier gathered = {sharedAddress(&shared.gathering)};
  if (SPLIT > 1 && threadIdx.x == 0 && blockIdx.x % SPLIT == 0) gathered.arriveExpecting(count * projections * sizeof(float2));
#pragma unroll 1
  for (u32 first = warp * 32; first < count; first += multipliers) {
    const u32 strip = (first + lane) / stripSums, index = (first + lane) % stripSums, column = index / passSums * 4 + index % passColumns;
    const u32 outputRow = __shfl_sync(allLanes, batch.columns.outputRow, column);
    if (strip >= batch.strips) continue;

    float2 totals[projections];
#pragma unroll
    for (int projection = 0; projection < projections; projection++) {
      float2 ofSegment[2] = {};
#pragma unroll
      for (int i = 0; i < ownSegments * warps; i++) ofSegment[i / warps] = ofSegment[i / warps] + shared.partial[i / warps][i % warps][strip][projection][index];
#if SPLIT > 1
      if (blockIdx.x % SPLIT) gathered.send(0, &shared.secondSegment[strip][projection][index], ofSegment[0]);
#endif
      totals[projection] = ofSegment[0] + ofSegment[1];
    }
#if SPLIT > 1
    if (blockIdx.x % SPLIT) continue;
    gathered.await(0);
    for (int projection = 0; projection < projections; projection++) totals[projection] = totals[projection] + shared.secondSegment[strip][projection][index];
#endif

#pragma unroll
    for (int i = 0; i < 2; i++) {
      const u32 ownRow = (batch.firstStrip + strip) * stripRows + index % passSums / passColumns * 2 + i, row = p.weights.firstRow + ownRow;
      if (column >= batch.columns.count || ownRow >= p.weights.rows) continue;
      const auto result = [&](int projection) {
        return p.output.affine(p.out, projection, p.weights.firstMatrix + batch.columns.matrix, row)(i ? totals[projection].y : totals[projection].x);
      };
      p.out.y[u64(outputRow) * p.output.width + row] = GATE_UP ? silu(result(0)) * result(GATE_UP) : result(0);
    }
  }
}

extern "C" __global__ void __launch_bounds__(multipliers + 32, RESIDENT) CLUSTER matvec(const __grid_constant__ Parameters p) {
  extern __shared__ __align__(128) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const u32 lane = threadIdx.x % 32, warp = __shfl_sync(allLanes, threadIdx.x / 32, 0);
  if (warp == 0) shared.barriers.initialize(warps);
  if (SPLIT > 1 && threadIdx.x == 32) Barrier{sharedAddress(&shared.gathering)}.initialize(1);
  __syncthreads();
  const ColumnGroups groups(p.selection, p.weights, shared.window, p.ids, p.faults, blockIdx.x / SPLIT / p.selection.clustersPerWindow);
  // A cluster has one batch. Its blocks meet once, so that the barrier for the second segment exists.
  if (SPLIT > 1) arriveInCluster();
  if (warp == warps) return fetchWeights(p, shared, groups);

  RingCursor<STAGES> cursor;
  bool isFirst = true;
  forEachBatch(p, groups, [&](const Batch& batch) {
    if (!isFirst) meet<multipliers>();
    isFirst = false;
    // Most experts have one token, for which there is cheaper arithmetic with the same bits.
    if (EXPERTS && TOKENS > 1 && batch.columns.count == 1) {
      multiplyBatch<1>(p, shared, batch, cursor, warp, lane);
    } else {
      multiplyBatch<TOKENS>(p, shared, batch, cursor, warp, lane);
    }
    meet<multipliers>();
    if (SPLIT > 1) awaitCluster();
    storeBatch(p, shared, batch, warp, lane);
  });
}
