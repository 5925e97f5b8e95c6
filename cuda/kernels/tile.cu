// Many tokens: tiles of 64*WARPGROUPS weight rows by TOKENS tokens. Its ceiling is the tensor cores.
//
// One warp fetches weights and one fetches staged activations, several steps ahead and across tiles; the other
// warps decode and multiply. With SPLIT > 1, a cluster of blocks shares the steps of one tile.
#include "async.cuh"
#include "epilogue.cuh"
#include "tile_units.cuh"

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

inline void fetchWeights(const Parameters& p, Shared& shared) {
  if (!p.panelsPerMatrix.value) awaitPreviousKernel();
  const u64 policy = cachePolicy(p.panelsPerMatrix.value == 1);
  PacedFiller<WEIGHT_STAGES, FLIGHT> filler{shared.weightBarriers};
  forEachTile(p, [&](const Tile& tile) {
    for (u32 step = tile.firstStep; step < tile.endStep; step++) {
      const auto source = [&](int unit) {
        const u32 strip = min(tile.firstStrip + unit / projections, p.weights.strips - 1);
        return p.w[unit % projections] + tile.matrix * p.weights.matrixBytes + p.weights.unitAt(strip, step);
      };
      filler.fill<warps>(shared.units, unitBytes, source, policy);
    }
  });
  awaitPreviousKernel();
  admitNextKernel();
}

inline void fetchActivations(const Parameters& p, Shared& shared) {
  constexpr int bytes = TOKENS * stagedStepBytes;
  awaitPreviousKernel();
  PacedFiller<ACTIVATION_STAGES> filler{shared.activationBarriers};
  forEachTile(p, [&](const Tile& tile) {
    for (u32 step = tile.firstStep; step < tile.endStep; step++) {
      const auto source = [&](int) { return p.panels + (u64(tile.panel) * p.weights.steps + step) * bytes; };
      filler.fill<1>(shared.activations, bytes, source, cachePolicy(false));
    }
  });
}

// A thread's two rows: neighbours, or for a fused pair the same row of the gate and of the up projection.
struct RowPair {
  int warp, lane;

  int unit(int second) const { return GATE_UP ? warp / 2 * 2 + second : warp; }
  int inStrip(int second) const { return GATE_UP ? warp % 2 * 8 + lane / 4 : lane / 4 * 2 + second; }
  Place place(int second) const { return GATE_UP ? Place::ofRow(inStrip(second), lane % 4) : Place{8 * second + lane / 4, lane % 4}; }
  u32 inMatrix(const Tile& tile, int second) const { return (tile.firstStrip + warp / projections) * stripRows + inStrip(second); }
};

// Stores a thread's sums, four at a time: both rows for two tokens of an octet.
struct Writer {
  const Parameters& p;
  const Seat* seats;
  u32 row, rowsLeft;
  float inverseFactors[2];
  Affine affines[2];

  Writer(const Parameters& p, const Tile& tile, RowPair rows, const float (&rowFactors)[2])
      : p(p), seats(p.seats + u64(tile.panel) * TOKENS + rows.lane % 4 * 2) {
    rowsLeft = p.weights.rows - min(rows.inMatrix(tile, 0), p.weights.rows);
    row = p.weights.firstRow + rows.inMatrix(tile, 0);
    for (int i = 0; i < 2; i++) {
      inverseFactors[i] = inversePowerOfTwo(rowFactors[i]);
      const u32 ownRow = p.weights.firstRow + min(rows.inMatrix(tile, i), p.weights.rows - 1);
      affines[i] = p.output.affine(p.out, GATE_UP * i, p.weights.firstMatrix + tile.matrix, ownRow);
    }
  }

  uint4 seatPair(int octet) const { return *reinterpret_cast<const uint4*>(seats + 8 * octet); }

  void store(uint4 seatPair, float4 sums) const {
    storeToken(seatPair.x, __uint_as_float(seatPair.y), sums.x, sums.z);
    storeToken(seatPair.z, __uint_as_float(seatPair.w), sums.y, sums.w);
  }

  void storeToken(u32 outputRow, float inverseFactor, float upperSum, float lowerSum) const {
    const float upper = affines[0](upperSum * (inverseFactors[0] * inverseFactor));
    const float lower = affines[1](lowerSum * (inverseFactors[1] * inverseFactor));
    float* y = p.out.y + u64(outputRow) * p.output.width + row;
    if (outputRow == none || rowsLeft == 0) return;
    if (GATE_UP) {
      *y = silu(upper) * lower;
    } else if (p.output.width % 2 == 0) {
      *reinterpret_cast<float2*>(y) = {upper, lower};
    } else {
      y[0] = upper;
      if (rowsLeft > 1) y[1] = lower;
    }
  }
};

inline float4 octetOf(const TileSums& sums, int octet) {
  return {sums[4 * octet], sums[4 * octet + 1], sums[4 * octet + 2], sums[4 * octet + 3]};
}

#if SPLIT > 1
// The blocks of a cluster own the octets in turn. Each sends its sums to their owner, who adds them in block order.
inline void storeTile(const Writer& writer, const TileSums& sums, Shared& shared) {
  const u32 self = blockIdx.x % SPLIT, owned = (octets + SPLIT - 1 - self) / SPLIT;
  const Barrier gathered = {sharedAddress(&shared.gathering)};
  if (threadIdx.x == 0) gathered.arriveExpecting(owned * sizeof(shared.partialSums[0]));
  uint4 seats = writer.seatPair(min(self, octets - 1));
  // The partial sums overwrite the stages, so every block must be done with them.
  arriveInCluster();
  awaitCluster();
#pragma unroll
  for (int octet = 0; octet < octets; octet++) gathered.send(octet % SPLIT, &shared.partialSums[octet / SPLIT][self][threadIdx.x], octetOf(sums, octet));
  gathered.await(0);
#pragma unroll 2
  for (u32 i = 0; i < owned; i++) {
    const uint4 next = writer.seatPair(min((i + 1) * SPLIT + self, octets - 1));
    float4 total = {};
#pragma unroll
    for (int block = 0; block < SPLIT; block++) total = total + shared.partialSums[i][block][threadIdx.x];
    writer.store(seats, total);
    seats = next;
  }
}
#else
inline void storeTile(const Writer& writer, const TileSums& sums, Shared&) {
  // Seats are read one octet ahead, since a load cannot be moved above a store to y.
  uint4 seats = writer.seatPair(0);
#pragma unroll
  for (int octet = 0; octet < octets; octet++) {
    const uint4 next = writer.seatPair(smaller(octet + 1, octets - 1));
    writer.store(seats, octetOf(sums, octet));
    seats = next;
  }
}
#endif

inline void multiplyTiles(const Parameters& p, Shared& shared, RowPair rows) {
  if (!p.panelsPerMatrix.value) awaitPreviousKernel();
  RingCursor<WEIGHT_STAGES> weights;
  RingCursor<ACTIVATION_STAGES> staged;
  forEachTile(p, [&](const Tile& tile) {
    float rowFactors[2];
    for (int i = 0; i < 2; i++) {
      const u8* matrix = p.w[GATE_UP * i] + tile.matrix * p.weights.matrixBytes;
      rowFactors[i] = p.weights.factor(matrix, min(rows.inMatrix(tile, i), p.weights.rows - 1));
    }
    awaitPreviousKernel();
    if (threadIdx.x < TOKENS / 4) asm volatile("prefetch.global.L1 [%0];" ::"l"(p.seats + u64(tile.panel) * TOKENS + threadIdx.x * 4));

    TileSums sums = {};
    pin(sums);
    u32 previous = none;
#pragma unroll 1
    for (u32 step = tile.firstStep; step < tile.endStep; step++, weights.advance(), staged.advance()) {
      shared.weightBarriers.awaitFilled(weights);
      shared.activationBarriers.awaitFilled(staged);
      const auto load = [&](int i) { return Group::load(shared.units[weights.slot][rows.unit(i)], rows.place(i)); };
      const Decoder<> upper(load(0), rowFactors[0]), lower(load(1), rowFactors[1]);
      const StagedStep activations{sharedAddress(shared.activations[staged.slot]), rows.lane};
#pragma unroll
      for (int batch = 0; batch < 8 / batchSlices; batch++) {
        activations.multiply(sums, upper, lower, batch * batchSlices);
        // Only now has the last product of the step before ended.
        if (batch == 0) shared.activationBarriers.release(previous);
      }
      shared.weightBarriers.release(weights.slot);
      previous = staged.slot;
    }
    finishProducts(sums);
    shared.activationBarriers.release(previous);
    storeTile(Writer(p, tile, rows, rowFactors), sums, shared);
  });
}

// The fetching warps need few registers, so on Hopper they hand theirs over when the others are short.
constexpr int launchRegisters = 65536 / threads / 8 * 8, fetchRegisters = 32;
constexpr int multiplyRegisters = smaller((launchRegisters * (WARPGROUPS + 1) - fetchRegisters) / WARPGROUPS / 8 * 8, 232);
constexpr bool tradesRegisters = HOPPER && launchRegisters < TOKENS / 2 + 64;

extern "C" __global__ void __launch_bounds__(threads, 1) CLUSTER tile(const __grid_constant__ Parameters p) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = __shfl_sync(allLanes, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  if (warp == 0) shared.weightBarriers.initialize(warps);
  if (warp == 1) shared.activationBarriers.initialize(warps);
  if (SPLIT > 1 && threadIdx.x == 64) Barrier{sharedAddress(&shared.gathering)}.initialize(1);
  __syncthreads();

  if (warp >= warps) {
    if constexpr (tradesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(fetchRegisters));
    if (warp == warps) fetchWeights(p, shared);
    if (warp == warps + 1) fetchActivations(p, shared);
    finishFills();
  } else {
    if constexpr (tradesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(multiplyRegisters));
    multiplyTiles(p, shared, {warp, lane});
  }
}
