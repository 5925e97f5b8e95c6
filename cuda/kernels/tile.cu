// Many tokens: tiles of 64*WARPGROUPS weight rows by TOKENS tokens. Its ceiling is the tensor cores.
//
// One warp fetches weights and one fetches staged activations, STAGES steps ahead and across tiles; the other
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
  u32 panelsPerMatrix;  // 0 for experts, whose panels are listed on the device
  u32 padding;
};

constexpr int projections = GATE_UP + 1, warps = 4 * WARPGROUPS, tileStrips = warps / projections;
constexpr int multipliers = 32 * warps, threads = multipliers + 128, octets = TOKENS / 8;
constexpr int activationSource = 1;

struct Shared {
  union {
    struct {
      u8 activations[STAGES][TOKENS * stagedStepBytes];
      u8 units[STAGES][warps][unitBytes];
    };
#if SPLIT > 1
    float4 partialSums[(octets + SPLIT - 1) / SPLIT][SPLIT][multipliers];
#endif
  };
  RingBarriers<STAGES, 2> barriers;
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the planner has another size for this kernel");

using Cursor = RingCursor<STAGES>;

struct Tile {
  u32 panel, matrix, firstStrip, firstStep, endStep;
};

// Tiles go through a band of panels before they move down the rows, so those that run together share both operands.
template <class Visit>
inline void forEachTile(const Parameters& p, Visit visit) {
  constexpr u32 bandPanels = 16;
  const u32 panels = p.panelsPerMatrix ? p.panelsPerMatrix * p.weights.matrices : *p.panelCount;
  const u32 rowTiles = (p.weights.strips + tileStrips - 1) / tileStrips, share = blockIdx.x % SPLIT;
  for (u32 index = blockIdx.x / SPLIT; index < panels * rowTiles; index += gridDim.x / SPLIT) {
    const u32 firstPanel = index / rowTiles / bandPanels * bandPanels, width = min(bandPanels, panels - firstPanel);
    const u32 inBand = index - firstPanel * rowTiles, panel = firstPanel + inBand % width;
    visit(Tile{panel, p.panelsPerMatrix ? panel / p.panelsPerMatrix : p.matrixOfPanel[panel], inBand / width * tileStrips,
               p.weights.steps * share / SPLIT, p.weights.steps * (share + 1) / SPLIT});
    if (SPLIT > 1) break;
  }
}

inline void fetchWeights(const Parameters& p, Shared& shared) {
  if (!p.panelsPerMatrix) awaitPreviousKernel();
  const u64 policy = cachePolicy(p.panelsPerMatrix == 1);
  PacedFiller<STAGES, FLIGHT, 2> filler{shared.barriers};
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
  Cursor cursor;
  forEachTile(p, [&](const Tile& tile) {
    for (u32 step = tile.firstStep; step < tile.endStep; step++, cursor.advance()) {
      const auto source = [&](int) { return p.panels + (u64(tile.panel) * p.weights.steps + step) * bytes; };
      shared.barriers.claim(cursor, activationSource).fill<1>(shared.activations[cursor.slot], bytes, source, cachePolicy(false));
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
  const Barrier gathered = shared.barriers.gathered();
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
  if (!p.panelsPerMatrix) awaitPreviousKernel();
  Cursor cursor;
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
    for (u32 step = tile.firstStep; step < tile.endStep; step++, cursor.advance()) {
      shared.barriers.awaitFilled(cursor);
      shared.barriers.awaitFilled(cursor, activationSource);
      const auto load = [&](int i) { return Group::load(shared.units[cursor.slot][rows.unit(i)], rows.place(i)); };
      const Decoder<> upper(load(0), rowFactors[0]), lower(load(1), rowFactors[1]);
      const StagedStep activations{sharedAddress(shared.activations[cursor.slot]), rows.lane};
#pragma unroll
      for (int batch = 0; batch < 8 / batchSlices; batch++) {
        activations.multiply(sums, upper, lower, batch * batchSlices);
        if (batch + 1 == batchesInFlight) shared.barriers.release(previous);
      }
      previous = cursor.slot;
    }
    finishProducts(sums);
    shared.barriers.release(previous);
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
  shared.barriers.initialize(warps);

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
