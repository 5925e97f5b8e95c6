// Builds a list in order without atomics: each thread counts the entries of its own stretch, then writes them.
#pragma once
#include "common.h"

struct Stretch {
  uint first, end;
};

INLINE Stretch own_stretch(uint count, uint index, uint threads) {
  const uint length = groups_of(count, threads);
  const Stretch stretch = {min(index * length, count), min((index + 1) * length, count)};
  return stretch;
}

// Returns how many entries earlier threads have, and how many all have. All threads of the group call this.
INLINE uint2 place_entries(uint own, threadgroup uint* counts, uint index, uint threads) {
  counts[index] = own;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  uint before = 0, total = 0;
  for (uint i = 0; i < threads; i++) {
    if (i == index) before = total;
    total += counts[i];
  }
  return uint2(before, total);
}

struct ListArgs {
  Origin origin;
  uint tokens, top_k, all_experts;
  uint first_expert, experts;
  uint tile_tokens, tiles;
};
