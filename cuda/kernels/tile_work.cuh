// What the warps of the tile kernel share: parameters, memory, and the order of tiles.
#pragma once
#include "epilogue.cuh"
#include "ring.cuh"
#include "tile_products.cuh"

struct Parameters {
  const u8* w[2];
  const u8* panels;
  const Seat* seats;
  const u32 *panelCount, *matrixOfPanel;
  float4* relayedSums;
  u32* relayedWarps;  // for each block, how many of its warps have left their sums
  OutputBuffers out;
  Weights weights;
  Output output;
  Divisor panelsPerMatrix;  // 0 for experts, whose panels are listed on the device
  Divisor rowTiles, lastBandPanels;
  Divisor steps, relaySteps;  // of a tile, and of each cluster's leg of the relay
  u32 wholeTiles;             // those before the relay
};

constexpr int projections = GATE_UP + 1, warps = 4 * WARPGROUPS, threads = 32 * warps + 128, octets = TOKENS / 8;
constexpr int layerWarps = warps / LAYERS, tileStrips = layerWarps / projections, slotSteps = LAYERS * SPAN;
constexpr bool isPaired = CLUSTER_BLOCKS > SPLIT;
constexpr int panelStepBytes = TOKENS * TERMS * stagedTermBytes;

// A piece is a warp's sums for one octet of tokens. The blocks that split K own the pieces in turn.
constexpr int pieces = layerWarps * octets, shares = SPLIT * LAYERS;
using PartialSums = float4[(pieces + SPLIT - 1) / SPLIT][shares][32];

struct Rings {
  u8 activations[ACTIVATION_STAGES][slotSteps][panelStepBytes];
  u8 units[WEIGHT_STAGES][layerWarps][slotSteps][unitBytes];
};

struct Shared {
#if OVERLAID
  union {
    Rings rings;
    PartialSums partialSums;
  };
#else
  Rings rings;
#if SPLIT > 1
  PartialSums partialSums;
#endif
#endif
  RingBarriers<ACTIVATION_STAGES, isPaired> activationBarriers;
  RingBarriers<WEIGHT_STAGES> weightBarriers;
  alignas(16) u64 gathering;
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the planner has another size for this kernel");

struct Tile {
  u32 panel, matrix, firstStrip, firstStep, endStep;

  const Seat* seats(const Parameters& p) const { return p.seats + (u64(panel) * SPLIT + blockIdx.x % SPLIT) * TOKENS; }
  u32 stepsOfSlot(u32 first) const { return slotSteps == 1 ? 1 : min(endStep - first, u32(slotSteps)); }
};

// Tiles go through a band of panels before they move down the rows, so those that run together share both operands.
inline Tile tileAt(const Parameters& p, u32 panels, u32 index, u32 firstStep, u32 endStep) {
  constexpr u32 bandPanels = 16;
  const bool listed = p.panelsPerMatrix.value == 0;
  const u32 firstPanel = index / p.rowTiles / bandPanels * bandPanels, inBand = index - firstPanel * p.rowTiles.value;
  const u32 width = min(bandPanels, panels - firstPanel);
  const u32 rowTile = width == bandPanels ? inBand / bandPanels : listed ? inBand / width : inBand / p.lastBandPanels;
  const u32 panel = firstPanel + inBand - rowTile * width;
  return {panel, listed ? p.matrixOfPanel[panel] : panel / p.panelsPerMatrix,
          (isPaired ? 2 * rowTile + blockIdx.x % 2 : rowTile) * tileStrips, firstStep, endStep};
}

template <class Visit>
inline void forEachTile(const Parameters& p, Visit visit) {
  const u32 panels = p.panelsPerMatrix.value ? p.panelsPerMatrix.value * p.weights.matrices : *p.panelCount;
  const u32 tiles = panels * p.rowTiles.value, steps = p.weights.steps;
  const u32 cluster = blockIdx.x / CLUSTER_BLOCKS, clusters = gridDim.x / CLUSTER_BLOCKS;
  if constexpr (RELAYED) {
    // A leg is taken from its end, so that the sums which the next cluster needs come first.
    const u32 begin = cluster * p.relaySteps.value;
    u32 end = min(begin + p.relaySteps.value, (tiles - p.wholeTiles) * steps);
    for (u32 next = cluster; next < p.wholeTiles || end > begin; next += clusters) {
      u32 index = next, firstStep = 0, endStep = steps;
      if (next >= p.wholeTiles) {
        const u32 inRelay = (end - 1) / p.steps, start = inRelay * steps;
        index = p.wholeTiles + inRelay, firstStep = max(begin, start) - start, endStep = end - start, end = start;
      }
      visit(tileAt(p, panels, index, firstStep, endStep));
    }
  } else {
    const u32 share = blockIdx.x % SPLIT;
    for (u32 index = cluster; index < tiles; index += clusters) {
      visit(tileAt(p, panels, index, steps * share / SPLIT, steps * (share + 1) / SPLIT));
      if (SPLIT > 1) break;
    }
  }
}

// A thread's two rows: neighbours, or for a fused pair the same row of the gate and of the up projection.
struct RowPair {
  u32 warp, lane;  // the warp within its layer

  u32 unit(u32 second) const { return GATE_UP ? second * layerWarps / 2 + warp / 2 : warp; }
  u32 inStrip(u32 second) const { return GATE_UP ? warp % 2 * 8 + lane / 4 : lane / 4 * 2 + second; }
  Place firstPlace() const { return GATE_UP ? Place::ofRow(inStrip(0), lane % 4) : Place{lane / 4, lane % 4}; }
  u32 inMatrix(const Tile& tile, int second) const {
    return (tile.firstStrip + warp / projections) * stripRows + inStrip(second);
  }
};
