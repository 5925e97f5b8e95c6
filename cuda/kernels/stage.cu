// Converts activations for the tile kernel. A team of threads takes one row's share of K, and scales it by a power of
// two so that any finite value fits a half.
#include "activations.cuh"
#include "staged.cuh"

struct Parameters {
  ActivationBuffers in;
  const u32* seatOfSlot;
  Seat* seats;
  u8* panels;
  u32* relayedWarps;
  const u8* w;
  Activations activations;
  u32 steps, firstMatrix;
  Divisor panelTokens, seatsPerMatrix, split;
  u32 rowTeams;  // any further teams only prefetch
  u32 relayingBlocks;
  u32 streams, streamBytes, unitBytes;

  u32 firstStep(u32 share) const { return steps * share / split; }
};

// A whole block, or for short rows TEAM_LANES lanes of a warp.
struct Team {
  static u32 size() { return TEAM_LANES ? TEAM_LANES : blockDim.x; }
  static u32 member() { return TEAM_LANES ? threadIdx.x % size() : threadIdx.x; }
  static u32 number() { return TEAM_LANES ? blockIdx.x * (blockDim.x / size()) + threadIdx.x / size() : blockIdx.x; }
  static u32 lanes() { return TEAM_LANES ? allLanes >> (32 - size()) << (threadIdx.x % 32 - member()) : allLanes; }

  static u32 largest(u32 own) {
    extern __shared__ u32 largestOfWarp[];
    const u32 lane = threadIdx.x % 32, inWarp = __reduce_max_sync(lanes(), own);
    if (TEAM_LANES) return inWarp;
    if (lane == 0) largestOfWarp[threadIdx.x / 32] = inWarp;
    __syncthreads();
    return __reduce_max_sync(allLanes, lane < blockDim.x / 32 ? largestOfWarp[lane] : 0);
  }
};

// What the four threads of a tensor-core row multiply in one product: 4 values from each group of a step.
struct Slice {
  float4 quads[4];

  void load(const Parameters& p, u64 rowAt, u32 index, bool wanted) {
    const u32 first = wanted ? index / 8 * 128 + sliceStart(index % 8) : p.activations.columns;
#pragma unroll
    for (int group = 0; group < 4; group++)
      quads[group] = p.activations.quad<STREAMED>(p.in, rowAt, first + group * 32);
  }

  float magnitude() const {
    return fmaxf(fmaxf(magnitudeOf(quads[0]), magnitudeOf(quads[1])),
                 fmaxf(magnitudeOf(quads[2]), magnitudeOf(quads[3])));
  }
};

// Two chunks of halves. Neighbouring threads trade one, so that each store of theirs fills a whole sector.
struct Chunks {
  Half2 halves[2][4];
  int term;

  Chunks(const Slice& slice, float factor, int term) : term(term) {
    const bool isOdd = threadIdx.x % 2;
#pragma unroll
    for (int group = 0; group < 4; group++) {
      const float4 quad = slice.quads[group];
      const Half2 first = termOf(quad.x * factor, quad.z * factor, term);
      const Half2 second = termOf(quad.y * factor, quad.w * factor, term);
      const Half2 traded = __shfl_xor_sync(Team::lanes(), isOdd ? first : second, 1);
      halves[0][group] = isOdd ? traded : first, halves[1][group] = isOdd ? second : traded;
    }
  }

  void store(const Parameters& p, u32 seat, u32 index) const {
    const u64 step = u64(seat / p.panelTokens) * p.steps + index / 8;
    u8* lines = p.panels + (step * TERMS + term) * p.panelTokens.value * stagedTermBytes;
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const u32 at = stagedChunkAt(p.panelTokens.value, seat % p.panelTokens, index % 8 / 2 * 4 + 2 * i + index % 2);
      *reinterpret_cast<uint4*>(lines + at) = {halves[i][0], halves[i][1], halves[i][2], halves[i][3]};
    }
  }
};

// Memory would idle until the tile kernel starts, so the first bytes of each of its streams are drawn into L2.
inline void prefetchWeights(const Parameters& p) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32) return;
  const u32 blocks = gridDim.x * gridDim.y, block = blockIdx.y * gridDim.x + blockIdx.x;
  for (u32 i = threadIdx.x / 32 * blocks + block; i < p.streams; i += blocks * (blockDim.x / 32)) {
    const u8* first = p.w + u64(i / p.split * p.steps + p.firstStep(i % p.split)) * p.unitBytes;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(bulkSource(first)), "r"(p.streamBytes));
  }
#endif
}

// A thread holds HELD slices. A LONG share has more than the block can hold, and is read twice.
extern "C" __global__ void __launch_bounds__(1024 / HELD, HELD) stage(const __grid_constant__ Parameters p) {
  const u32 team = Team::number(), begin = 8 * p.firstStep(blockIdx.y), end = 8 * p.firstStep(blockIdx.y + 1);
  admitNextKernel();
  prefetchWeights(p);

  u32 row = team;
  if constexpr (!EXPERTS) {
    const u32 token = team % p.seatsPerMatrix, tokens = p.activations.rowsPerBatch.value;
    row = token < tokens ? (p.firstMatrix + team / p.seatsPerMatrix) * tokens + token : none;
  }
  const u64 rowAt = p.activations.rowAt(row);
  const u32 uses = EXPERTS ? p.activations.uses.value : 1;
  const auto seatOf = [&](u32 use) { return EXPERTS ? p.seatOfSlot[row * uses + use] : team; };
  const auto takeSeat = [&](u32 seat, Seat taken) {
    p.seats[(u64(seat / p.panelTokens) * p.split.value + blockIdx.y) * p.panelTokens.value + seat % p.panelTokens] =
        taken;
  };
  awaitPreviousKernel();
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < p.relayingBlocks; i += gridDim.x * blockDim.x)
    p.relayedWarps[i] = 0;
  if (team >= p.rowTeams) return;
  if (row == none) {
    if (Team::member() == 0) takeSeat(team, {none, 0});
    return;
  }

  Slice held[HELD];
  const auto indexOf = [&](u32 first, int i) { return first + i * Team::size() + Team::member(); };
  const auto load = [&](u32 first) {
#pragma unroll
    for (int i = 0; i < HELD; i++) held[i].load(p, rowAt, indexOf(first, i), indexOf(first, i) < end);
  };
  float magnitude = 0;
  u32 first = begin;
#pragma unroll 1
  for (;; first += HELD * blockDim.x) {
    load(first);
#pragma unroll
    for (int i = 0; i < HELD; i++) magnitude = fmaxf(magnitude, held[i].magnitude());
    if (!LONG || first + HELD * blockDim.x >= end) break;
  }
  const float factor = halfRangeFactor(Team::largest(__float_as_uint(magnitude)));

#pragma unroll 1
  for (;; load(first -= HELD * blockDim.x)) {
#pragma unroll
    for (int i = 0; i < HELD * TERMS; i++) {
      const Chunks chunks(held[i / TERMS], factor, i % TERMS);
      const u32 index = indexOf(first, i / TERMS);
      for (u32 use = 0; use < uses && index < end; use++) {
        if (const u32 seat = seatOf(use); !EXPERTS || seat != none) chunks.store(p, seat, index);
      }
    }
    if (!LONG || first == begin) break;
  }
  for (u32 use = Team::member(); use < uses; use += Team::size()) {
    if (const u32 seat = seatOf(use); seat != none) takeSeat(seat, {row * uses + use, inversePowerOfTwo(factor)});
  }
}
