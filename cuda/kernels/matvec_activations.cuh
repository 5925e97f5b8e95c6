// Reads a warp's activations for each turn while the turn before it is multiplied.
#pragma once
#include "matvec_work.cuh"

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
        const u32 first =
            ownStep + step < turn.steps() ? (turn.first + ownStep + step) * stepValues + threadIdx.x % 32 * 4 : none;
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
