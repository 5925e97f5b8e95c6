// Groups slots by expert. Block e seats expert e's slots in panels. With LISTS it also lists them, in token order,
// and a token must not name it twice.
// Every block counts all the ids for itself, which is cheaper than a second launch.
#include "staged.cuh"

struct Parameters {
  const u32* ids;
  u32 *counts, *lists, *faults;
  u32 *panelCount, *matrixOfPanel, *seatOfSlot;
  Seat* seats;
  u32 tokens, topK, experts;
  u32 firstMatrix, matrices;
  u32 panelTokens;  // 0 if no panels are wanted
};

constexpr int warps = 32, mostExperts = 8192;
static_assert((warps + 1 + mostExperts) * sizeof(u32) == SHARED_BYTES);

inline bool repeatsEarlierSlot(const Parameters& p, u32 slot) {
  bool found = false;
  for (u32 other = slot - slot % p.topK; other < slot; other++) found |= p.ids[other] == p.ids[slot];
  return found;
}

extern "C" __global__ void __launch_bounds__(warps * 32) schedule(const __grid_constant__ Parameters p) {
  extern __shared__ u32 shared[];
  u32 *foundByWarp = shared, &firstPanel = shared[warps], *histogram = shared + warps + 1;
  const u32 matrix = blockIdx.x, expert = p.firstMatrix + matrix, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 slots = p.tokens * p.topK, share = (slots + warps * 32 - 1) / (warps * 32) * 32;
  const u32 begin = warp * share, end = min(begin + share, slots);
  admitNextKernel();
  for (u32 i = threadIdx.x; i < matrix; i += blockDim.x) histogram[i] = 0;
  if (threadIdx.x == 0) firstPanel = 0;
  __syncthreads();
  awaitPreviousKernel();

  // Count the slots of this expert, and of those before it
  u32 found = 0;
#pragma unroll 8
  for (u32 slot = begin + lane; slot < end; slot += 32) {
    const u32 id = p.ids[slot], other = id - p.firstMatrix;
    found += other == matrix;
    if (other < matrix) atomicAdd(&histogram[other], 1);
    if (matrix == 0 && other >= p.matrices) {
      if (id >= p.experts) p.faults[outOfRange] = slot / p.topK + 1;
      if (p.panelTokens) p.seatOfSlot[slot] = none;
    }
  }
  found = __reduce_add_sync(allLanes, found);
  if (lane == 0) foundByWarp[warp] = found;
  __syncthreads();
  const auto panelsFor = [&](u32 count) { return p.panelTokens ? (count + p.panelTokens - 1) / p.panelTokens : 0; };
  for (u32 i = threadIdx.x; i < matrix; i += blockDim.x) atomicAdd(&firstPanel, panelsFor(histogram[i]));
  __syncthreads();

  // List and seat them
  const u32 count = __reduce_add_sync(allLanes, foundByWarp[lane]), firstSeat = firstPanel * p.panelTokens;
  u32 next = __reduce_add_sync(allLanes, lane < warp ? foundByWarp[lane] : 0);
#pragma unroll 4
  for (u32 first = begin; first < end; first += 32) {
    const u32 slot = first + lane;
    const bool mine = slot < end && p.ids[slot] == expert;
    const u32 ballot = __ballot_sync(allLanes, mine), position = next + __popc(ballot & ((1u << lane) - 1));
    next += __popc(ballot);
    if (!mine) continue;
    if (LISTS && repeatsEarlierSlot(p, slot)) p.faults[repeated] = slot / p.topK + 1;
    if (LISTS && position < p.tokens) p.lists[u64(expert) * p.tokens + position] = slot;
    if (p.panelTokens) p.seatOfSlot[slot] = firstSeat + position;
  }

  const u32 panels = panelsFor(count);
  for (u32 i = threadIdx.x; i < panels; i += blockDim.x) p.matrixOfPanel[firstPanel + i] = matrix;
  for (u32 i = count + threadIdx.x; i < panels * p.panelTokens; i += blockDim.x) p.seats[firstSeat + i] = {none, 0};
  if (threadIdx.x == 0) {
    if (LISTS) p.counts[expert] = min(count, p.tokens);
    if (p.panelTokens && matrix + 1 == p.matrices) *p.panelCount = firstPanel + panels;
  }
}
