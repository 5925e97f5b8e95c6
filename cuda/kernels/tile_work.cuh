// What the warps of the tile kernel share: parameters, memory, and the order of tiles.
#pragma once
#include "async.cuh"
#include "epilogue.cuh"
#include "tile_products.cuh"

struct Parameters {
  const u8* w[2];
  const u8* panels;
  const Seat* seats;
  const u32 *panelCount, *matrixOfPanel;
  OutputBuffers out;
  Weights weights;
  Output output;
  Divisor panelsPerMatrix;  // 0 for experts, whose panels are listed on the device
  Divisor rowTiles, lastBandPanels;
  u32 padding;
};

constexpr int projections = GATE_UP + 1, warps = 4 * WARPGROUPS, tileStrips = warps / projections;
constexpr int multipliers = 32 * warps, threads = multipliers + 128, octets = TOKENS / 8;

struct Shared {
  union {
    struct {
      u8 activations[ACTIVATION_STAGES][TOKENS * stagedStepBytes];
      u8 units[WEIGHT_STAGES][warps][unitBytes];
    };
#if SPLIT > 1
    float4 partialSums[(octets + SPLIT - 1) / SPLIT][SPLIT][multipliers];
#endif
  };
  RingBarriers<ACTIVATION_STAGES> activationBarriers;
  RingBarriers<WEIGHT_STAGES> weightBarriers;
  alignas(16) u64 gathering;
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the planner has another size for this kernel");

struct Tile {
  u32 panel, matrix, firstStrip, firstStep, endStep;
};

// Tiles go through a band of panels before they move down the rows, so those that run together share both operands.
template <class Visit>
inline void forEachTile(const Parameters& p, Visit visit) {
  constexpr u32 bandPanels = 16;
  const bool listed = p.panelsPerMatrix.value == 0;
  const u32 panels = listed ? *p.panelCount : p.panelsPerMatrix.value * p.weights.matrices, share = blockIdx.x % SPLIT;
  for (u32 index = blockIdx.x / SPLIT; index < panels * p.rowTiles.value; index += gridDim.x / SPLIT) {
    const u32 firstPanel = index / p.rowTiles / bandPanels * bandPanels, inBand = index - firstPanel * p.rowTiles.value;
    const u32 width = min(bandPanels, panels - firstPanel);
    const u32 rowTile = width == bandPanels ? inBand / bandPanels : listed ? inBand / width : inBand / p.lastBandPanels;
    const u32 panel = firstPanel + inBand - rowTile * width;
    visit(Tile{panel, listed ? p.matrixOfPanel[panel] : panel / p.panelsPerMatrix, rowTile * tileStrips,
               p.weights.steps * share / SPLIT, p.weights.steps * (share + 1) / SPLIT});
    if (SPLIT > 1) break;
  }
}

// A thread's two rows: neighbours, or for a fused pair the same row of the gate and of the up projection.
struct RowPair {
  int warp, lane;

  int unit(int second) const { return GATE_UP ? second * warps / 2 + warp / 2 : warp; }
  int inStrip(int second) const { return GATE_UP ? warp % 2 * 8 + lane / 4 : lane / 4 * 2 + second; }
  Place place(int second) const {
    return GATE_UP ? Place::ofRow(inStrip(second), lane % 4) : Place{8 * second + lane / 4, lane % 4};
  }
  u32 inMatrix(const Tile& tile, int second) const {
    return (tile.firstStrip + warp / projections) * stripRows + inStrip(second);
  }
};
