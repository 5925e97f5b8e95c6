// Takes a finished tile from registers to y.
#pragma once
#include "tile_work.cuh"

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
  for (int octet = 0; octet < octets; octet++)
    gathered.send(octet % SPLIT, &shared.partialSums[octet / SPLIT][self][threadIdx.x], octetOf(sums, octet));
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
