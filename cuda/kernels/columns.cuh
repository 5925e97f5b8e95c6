// Groups output rows that share a matrix, TOKENS at most, as the columns of one matvec product.
#pragma once
#include "layout.cuh"

struct Columns {
  u32 matrix;     // within the part
  u32 count;      // 0 if there is nothing to do
  u32 outputRow;  // of column `lane`
};

struct Selection {
  u32 tokens;  // of each matrix, or with ids the number of slots
  u32 topK;    // 0 without ids
  u32 experts;
  u32 groupsPerWindow;  // without ids
  Divisor groupsPerMatrix, clustersPerWindow, strips;
  u32 padding;
};

// Slots are grouped within windows. Each window has blocks of its own.
constexpr int windowSlots = 32 * WARPS;

struct Window {
  alignas(16) u32 matrixOfSlot[windowSlots];  // none if another part has the expert, or no part
  u32 leaders[WARPS];                         // a bit for each slot that starts a group
};

class ColumnGroups {
  const Selection& selection;
  const Weights& weights;
  Window& window;
  u32 firstSlot;  // or without ids, the first group

 public:
  u32 count;

  // With ids, the whole block must call this.
  ColumnGroups(const Selection& selection, const Weights& weights, Window& window, const u32* ids, u32* faults,
               u32 windowIndex)
      : selection(selection),
        weights(weights),
        window(window),
        firstSlot(windowIndex * (EXPERTS ? windowSlots : selection.groupsPerWindow)),
        count(selection.groupsPerWindow) {
    if constexpr (!EXPERTS) return;
    const u32 own = threadIdx.x, slots = min(selection.tokens - firstSlot, u32(windowSlots));
    awaitPreviousKernel();
    u32 matrix = none;
    if (own < slots) {
      const u32 expert = ids[firstSlot + own];
      if (expert >= selection.experts) faults[outOfRange] = (firstSlot + own) / selection.topK + 1;
      if (expert - weights.firstMatrix < weights.matrices) matrix = expert - weights.firstMatrix;
    }
    if (own < windowSlots) window.matrixOfSlot[own] = matrix;
    __syncthreads();
    count = slots;
    if constexpr (TOKENS == 1) return;

    // Slots that name one expert are taken together, so that its weights are read once.
    u32 earlier = __popc(__match_any_sync(allLanes, matrix) & ((1u << own % 32) - 1));
    for (u32 slot = 0; matrix != none && slot < own / 32 * 32; slot += 4) {
      const uint4 others = *reinterpret_cast<const uint4*>(&window.matrixOfSlot[slot]);
      earlier += (others.x == matrix) + (others.y == matrix) + (others.z == matrix) + (others.w == matrix);
    }
    const u32 leaders = __ballot_sync(allLanes, matrix != none && earlier % TOKENS == 0);
    if (own < windowSlots && own % 32 == 0) window.leaders[own / 32] = leaders;
    __syncthreads();
    count = __reduce_add_sync(allLanes, own % 32 < WARPS ? __popc(window.leaders[own % 32]) : 0);
  }

  // The whole warp must call this.
  Columns operator[](u32 group) const {
    const u32 lane = threadIdx.x % 32;
    if constexpr (!EXPERTS) {
      const u32 matrix = (firstSlot + group) / selection.groupsPerMatrix,
                first = (firstSlot + group) % selection.groupsPerMatrix * TOKENS;
      return {matrix, min(selection.tokens - first, u32(TOKENS)),
              (weights.firstMatrix + matrix) * selection.tokens + first + lane};
    }
    const u32 leader = TOKENS == 1 ? group : leaderOf(group, lane);
    Columns columns = {__shfl_sync(allLanes, window.matrixOfSlot[leader], 0), 1, firstSlot + leader};
    if (columns.matrix == none) return {};
#pragma unroll 1
    for (u32 first = leader + 1; firstSlot + first < selection.tokens && first < windowSlots && columns.count < TOKENS;
         first += 32) {
      u32 same =
          __ballot_sync(allLanes, first + lane < windowSlots && window.matrixOfSlot[first + lane] == columns.matrix);
      for (; same && columns.count < TOKENS; same &= same - 1) {
        if (lane == columns.count++) columns.outputRow = firstSlot + first + __ffs(same) - 1;
      }
    }
    return columns;
  }

 private:
  u32 leaderOf(u32 group, u32 lane) const {
    u32 round = 0;
    while (group >= __popc(window.leaders[round])) group -= __popc(window.leaders[round++]);
    const u32 upToLane = window.leaders[round] << (31 - lane);
    return 32 * round + __ffs(__ballot_sync(allLanes, __popc(upToLane) > group)) - 1;
  }
};
