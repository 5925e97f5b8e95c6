// Picks the output rows that one matvec block computes together: its columns. They share a matrix.
// Every warp works this out for itself, so no barrier stands between the ids and the first weight load.
#pragma once
#include "layout.cuh"

struct Columns {
  u32 matrix;     // within the part
  u32 count;      // 0 if the block has nothing to do
  u32 outputRow;  // of column `lane`
};

struct Selection {
  u32 tokens;  // of each matrix, or with ids the number of ids
  u32 groups;  // of columns, in the whole launch
  u32 topK;    // 0 without ids
  u32 experts;

  Columns inOrder(const Weights& weights, u32 group, u32 lane) const {
    const u32 groupsPerMatrix = (tokens + TOKENS - 1) / TOKENS;
    const u32 matrix = group / groupsPerMatrix, first = group % groupsPerMatrix * TOKENS;
    return {matrix, min(tokens - first, u32(TOKENS)), (weights.firstMatrix + matrix) * tokens + first + lane};
  }

  // There is a block for each slot. Nearby slots that name one expert are taken together by
  // the first of them, so that its weights are read once.
  Columns byExpert(const Weights& weights, const u32* ids, u32* faults, u32 slot, u32 lane) const {
    constexpr int rounds = TOKENS > 1 ? 8 : 0, window = larger(32 * rounds, 1);
    const u32 expert = ids[slot], start = slot / window * window;
    u32 nearby[larger(rounds, 1)];
#pragma unroll
    for (int round = 0; round < rounds; round++) {
      const u32 other = start + round * 32 + lane;
      nearby[round] = other < tokens ? ids[other] : none;
    }
    if (expert >= experts) faults[outOfRange] = slot / topK + 1;
    Columns columns = {expert - weights.firstMatrix, 1, slot};
    if (columns.matrix >= weights.matrices) return {};

    u32 earlier = 0;
#pragma unroll
    for (int round = 0; round < rounds; round++) {
      const u32 first = start + round * 32;
      const bool same = nearby[round] == expert;
      earlier += __popc(__ballot_sync(allLanes, same && first + lane < slot));
      for (u32 later = __ballot_sync(allLanes, same && first + lane > slot); later && columns.count < TOKENS; later &= later - 1) {
        if (lane == columns.count++) columns.outputRow = first + __ffs(later) - 1;
      }
    }
    return earlier % TOKENS == 0 ? columns : Columns{};
  }
};
