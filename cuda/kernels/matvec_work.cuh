// What the warps of the matvec kernel share: parameters, memory, and the order of their work.
#pragma once
#include "columns.cuh"
#include "epilogue.cuh"
#include "matvec_sums.cuh"
#include "ring.cuh"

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

// If OVERLAID a warp has one turn, so its activations are in registers before it has any sums.
#if OVERLAID
union alignas(128) WarpMemory {
#else
struct alignas(128) WarpMemory {
#endif
  u8 slices[TOKENS][Sums<TOKENS>::sliceBytes];
  BatchSums partial[ownSegments];
};

struct Shared {
  WarpMemory ofWarp[warps];
  u8 units[STAGES][turnSteps][unitBytes];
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
    if (OVERLAID) return {};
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
    if (ONE_BATCH) break;
    left -= batch.strips, strip += batch.strips;
    if (strip == p.weights.strips) strip = 0, group++;
  }
}
