// Up to TOKENS columns times STRIPS strips a block, in one launch. Its ceiling is the memory bandwidth.
//
// The warps share out the steps of K in turn, and each streams its units through a ring of its own, DEPTH deep,
// which is filled before the previous kernel ends. The order of a sum depends on the number of warps alone.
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

constexpr int projections = GATE_UP + 1, units = STRIPS * projections;
// Activations are fetched for several steps at once, to hide their latency.
constexpr int slices = SLICES, stepsPerFetch = slices / TOKENS;
using WarpSums = Sums<units>;

struct WarpMemory {
  union {
    u8 ring[DEPTH][unitBytes];
    float saved[units][TOKENS][stripRows];
  };
  u8 slice[stepsPerFetch][TOKENS][WarpSums::sliceBytes];
  float2 rowFactors[units][stripRows / 2];
  alignas(16) u64 filled[DEPTH];
};
static_assert(sizeof(WarpMemory) * WARPS == SHARED_BYTES, "the planner has another size for this kernel");

extern "C" __global__ void __launch_bounds__(WARPS * 32, Codes::words == 32 ? 1 : larger(16 / WARPS, 1)) matvec(const __grid_constant__ Parameters p) {
  extern __shared__ __align__(16) u8 shared[];
  WarpMemory* memories = reinterpret_cast<WarpMemory*>(shared);
  const u32 lane = threadIdx.x % 32, warp = __shfl_sync(allLanes, threadIdx.x / 32, 0);
  WarpMemory& memory = memories[warp];
  const Weights& weights = p.weights;
  const auto filled = [&](u32 slot) { return Barrier{sharedAddress(&memory.filled[slot])}; };
  if (lane < DEPTH) filled(lane).initialize(Barrier::fillArrivals);
  __syncwarp();

  // Columns
  const u32 columnGroup = blockIdx.x % p.selection.groups, ownStrip = blockIdx.x / p.selection.groups * STRIPS;
  Columns columns;
  if (p.selection.topK) {
    awaitPreviousKernel();
    columns = p.selection.byExpert(weights, p.ids, p.faults, columnGroup, lane);
    if (columns.count == 0) return;
  } else {
    columns = p.selection.inOrder(weights, columnGroup, lane);
  }
  columns.matrix = __shfl_sync(allLanes, columns.matrix, 0);  // tells the compiler that it is uniform

  // Weights. The last block steps back to stay inside the matrix, and stores only its own strips.
  const u32 firstStrip = min(ownStrip, weights.strips - STRIPS);
  const u32 turns = (weights.steps + WARPS - 1 - warp) / WARPS;
  const u64 matrixAt = columns.matrix * weights.matrixBytes, policy = cachePolicy(p.selection.groups == 1 || p.selection.topK);
  const u8* turnSources[projections];
  for (int i = 0; i < projections; i++) turnSources[i] = p.w[i] + matrixAt + weights.unitAt(firstStrip, warp);
  // Asks for the unit that comes `ahead` places after the first of this turn.
  const auto request = [&](u32 turn, int ahead, u32 slot) {
    const int unit = ahead % units;
    const auto source = [&](int) { return turnSources[unit % projections] + weights.unitAt(unit / projections, ahead / units * WARPS); };
    if (turn + ahead / units < turns) filled(slot).fill<1, unitBytes>(sharedAddress(memory.ring[slot]), source, policy);
  };
  constexpr int factorRounds = (units + 1) / 2;
  float factors[factorRounds];
#pragma unroll
  for (int i = 0; i < factorRounds; i++) {
    const int unit = min(2 * i + lane / stripRows, units - 1);
    factors[i] = weights.factor(p.w[unit % projections] + matrixAt, (firstStrip + unit / projections) * stripRows + lane % stripRows);
  }

  // Activations
  const u64 inputAt = p.activations.rowAt(columns.outputRow / p.activations.uses);
  float4 fetched[stepsPerFetch][TOKENS];
  const auto fetch = [&](u32 firstTurn) {
#pragma unroll
    for (int i = 0; i < slices; i++) {
      const u32 turn = firstTurn + i / TOKENS, column = i % TOKENS;
      const u64 rowAt = __shfl_sync(allLanes, inputAt, column);
      if (turn < turns && column < columns.count) {
        fetched[i / TOKENS][column] = p.activations.quad(p.in, rowAt, (turn * WARPS + warp) * stepValues + lane * 4);
      }
    }
  };

#pragma unroll
  for (int slot = 0; slot < DEPTH; slot++) request(0, slot, slot);
  if (EARLY || turns * units <= DEPTH) admitNextKernel();
  awaitPreviousKernel();
  fetch(0);
#pragma unroll
  for (int i = 0; i < factorRounds; i++) {
    if (32 * i + lane < units * stripRows) (&memory.rowFactors[0][0].x)[32 * i + lane] = factors[i];
  }

  WarpSums sums;
  RingCursor<DEPTH> cursor;
#pragma unroll 1
  for (u32 turn = 0; turn < turns; turn++) {
    if (turn % stepsPerFetch == 0) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < slices; i++) {
        if (turn + i / TOKENS < turns && i % TOKENS < columns.count) {
          WarpSums::stage(memory.slice[i / TOKENS][i % TOKENS], fetched[i / TOKENS][i % TOKENS], lane);
        }
      }
      fetch(turn + stepsPerFetch);
      __syncwarp();
    }
    sums.beginStep(memory.slice[turn % stepsPerFetch][0], lane);
    // The next kernel's loads should queue right behind our last.
    if ((turns - turn - 1) * units <= DEPTH) admitNextKernel();
#pragma unroll
    for (int unit = 0; unit < units; unit++) {
      filled(cursor.slot).await(cursor.parity);
      const Group groups[2] = {Group::load(memory.ring[cursor.slot], lane), Group::load(memory.ring[cursor.slot], lane + 32)};
      const float2 rowFactors = memory.rowFactors[unit][lane / 4];
      sums.add(unit, groups, {rowFactors.x, rowFactors.y});
      __syncwarp();
      request(turn, unit + DEPTH, cursor.slot);
      cursor.advance();
    }
    for (const u8*& source : turnSources) source += WARPS * unitBytes;
  }

  // Sum over warps, and store
  sums.save(memory.saved, lane);
  __syncthreads();
  constexpr int blockRows = STRIPS * stripRows;
  for (u32 first = warp * 32; first < columns.count * blockRows; first += WARPS * 32) {
    const u32 column = (first + lane) / blockRows, blockRow = (first + lane) % blockRows, row = firstStrip * stripRows + blockRow;
    const u32 outputRow = __shfl_sync(allLanes, columns.outputRow, column);
    if (column >= columns.count || row < ownStrip * stripRows || row >= weights.rows) continue;
    float results[projections];
#pragma unroll
    for (int projection = 0; projection < projections; projection++) {
      float sum = 0;
#pragma unroll
      for (const WarpMemory* other = memories; other < memories + WARPS; other++) {
        sum += other->saved[blockRow / stripRows * projections + projection][column][blockRow % stripRows];
      }
      results[projection] = p.output.affine(p.out, projection, weights.firstMatrix + columns.matrix, weights.firstRow + row)(sum);
    }
    p.out.y[u64(outputRow) * p.output.width + weights.firstRow + row] = GATE_UP ? silu(results[0]) * results[GATE_UP] : results[0];
  }
}
