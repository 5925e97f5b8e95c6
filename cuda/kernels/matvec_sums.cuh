// The arithmetic of the matvec schedule: one strip by a warp's SPAN steps. A column's sums never depend on
// the columns beside it, nor on how many there are.
//
//   stage      puts one column's activations into its slice of shared memory, where they were fetched to `fetchedAt`
//   load       takes up the slices of all columns
//   multiply   gives rows 2g and 2g+1 for column q + 4*pass, where g is lane / 4 and q is lane % 4
#pragma once
#include "activations.cuh"
#include "matvec_readers.cuh"

using Quads = float4[SPAN];
using SpanUnits = const u8* [SPAN];

inline float sumOverQuarters(float own) {
  own += __shfl_xor_sync(allLanes, own, 1);
  return own + __shfl_xor_sync(allLanes, own, 2);
}

// Quantized weights, on the integer tensor cores. Activations become 16-bit integers, with a power-of-two factor
// for each slice, and go in as two columns of bytes. So codes need no conversion, and each group's sum is exact
// until it is scaled.
template <int columns, class F = Format, bool = F::isFloat>
struct Sums {
  static constexpr int passes = (columns + 3) / 4;
  // Slices start on whole sectors, or activations would arrive at a third of the speed.
  static constexpr int inverseAt = SPAN * stagedStepBytes, sliceBytes = SPAN * 512, fetchedAt = 0;
  using Integers = IntegerCodes<F>;
  using Reader = ReaderFor<F, columns>;
  static constexpr int scales = Integers::scales, ownGroups = Reader::ownGroups;
  using GroupSums = int[ownGroups][scales][4];

  ProductLimbs limbs[SPAN][passes][4];
  int activationSums[SPAN][passes][ownGroups][scales];
  float inverse[passes];
  Reader reader;

  explicit Sums(u32 lane) : reader(lane) {}

  static void stage(u8* slice, const Quads& quads, u32 lane) {
    float magnitude = 0;
#pragma unroll
    for (int step = 0; step < SPAN; step++) magnitude = largerOrNaN(magnitude, magnitudeOf(quads[step]));
    const u32 largest = __reduce_max_sync(allLanes, __float_as_uint(magnitude));
    // Both bytes are signed, so values must stay more than 128 short of 2^15.
    const float factor = halfRangeFactor(largest + 0x20000);
#pragma unroll
    for (int step = 0; step < SPAN; step++) {
      const auto rounded = [&](float x) { return __float_as_uint(fmaf(x, factor, 0x1.8p23f + 128)); };
      const u32 front = pickBytes(rounded(quads[step].x), rounded(quads[step].y), 0x5140);
      const u32 back = pickBytes(rounded(quads[step].z), rounded(quads[step].w), 0x5140);
      u32* low = reinterpret_cast<u32*>(slice + step * stagedStepBytes + limbsAt(lane / 8, lane % 4, lane / 4 % 2));
      low[0] = pickBytes(front, back, 0x5410) ^ inAllBytes(128);
      low[limbPitch / 4] = pickBytes(front, back, 0x7632);
    }
    // Integers cannot hold an infinity or a NaN, so the factor passes it on.
    if (lane == 0)
      *reinterpret_cast<float*>(slice + inverseAt) =
          fmaf(__uint_as_float(largest), 0, inversePowerOfTwo(factor) * Integers::unit);
  }

  void load(const u8* slices, u32 lane) {
#pragma unroll
    for (int pass = 0; pass < passes; pass++) {
      inverse[pass] =
          *reinterpret_cast<const float*>(slices + (4 * pass + lane % 4) % columns * sliceBytes + inverseAt);
#pragma unroll
      for (int step = 0; step < SPAN; step++) {
        ProductLimbs(&own)[4] = limbs[step][pass];
        Reader::loadLimbs(own, slices + (4 * pass + lane / 8) % columns * sliceBytes + step * stagedStepBytes, lane);
#pragma unroll
        for (int i = 0; i < 8; i++) asm volatile("" : "+r"(own[i / 2][i % 2]));  // or they are chosen for every strip

        if constexpr (Integers::zero != 0 || F::hasOffset) {
          constexpr u32 ones = inAllBytes(1);
          GroupSums sums = {};
#pragma unroll
          for (int product = 0; product < 4; product++)
            Reader::addProduct(sums, product, {{ones, ones}, {ones, ones}}, own[product]);
#pragma unroll
          for (int i = 0; i < ownGroups * scales; i++)
            activationSums[step][pass][i / scales][i % scales] = joined(sums[i / scales][i % scales], 0);
        }
      }
    }
  }

  void multiply(float2 (&totals)[passes], const SpanUnits& units, u32 lane) const {
    float ofGroup[passes][2][ownGroups] = {};
#pragma unroll
    for (int step = 0; step < SPAN; step++) {
      GroupSums sums[passes] = {};
      const Offsets offsets[2] = {reader.evenRow, reader.evenRow.ofOddRow()};
      typename Reader::Line lines[2];
      for (int row = 0; row < 2; row++) Reader::read(lines[row], units[step], offsets[row]);
#pragma unroll
      for (int turn = 0; turn < 4 * Integers::parts; turn++) {
        const int product = turn / Integers::parts;
        ProductCodes codes;
#pragma unroll
        for (int i = 0; i < 4; i++)
          codes[i / 2][i % 2] = Reader::quad(lines[i % 2], product, i / 2, turn % Integers::parts, lane);
#pragma unroll
        for (int pass = 0; pass < passes; pass++)
          Reader::addProduct(sums[pass], product, codes, limbs[step][pass][product]);
      }
#pragma unroll
      for (int row = 0; row < 2; row++) {
        const ScaleBits<ownGroups> bits(units[step], offsets[row]);
#pragma unroll
        for (int i = 0; i < ownGroups * passes; i++) {
          const int pass = i % passes, group = i / passes;
          int products[scales];
          for (int half = 0; half < scales; half++) products[half] = joined(sums[pass][group][half], row);
          addScaled(ofGroup[pass][row][group], bits.ofGroup(group), bits.ofStep, products,
                    activationSums[step][pass][group]);
        }
      }
    }
#pragma unroll
    for (int pass = 0; pass < passes; pass++) {
      totals[pass] = {fmaf(sumOverGroups(ofGroup[pass][0]), inverse[pass], totals[pass].x),
                      fmaf(sumOverGroups(ofGroup[pass][1]), inverse[pass], totals[pass].y)};
    }
  }

  static void addScaled(float& sum, Bits ofGroup, u32 ofStep, const int (&products)[scales],
                        const int (&activations)[scales]) {
    if constexpr (Integers::lift) {
      sum = F::addLifted(sum, ofGroup, ofStep, products, activations);
    } else {
#pragma unroll
      for (int half = 0; half < scales; half++) {
        const int product = products[half] - (Integers::zero ? Integers::zero * activations[half] : 0);
        sum = fmaf(F::scale(ofGroup, ofStep, half), product, sum);
        if constexpr (F::hasOffset) sum = fmaf(F::offset(ofGroup, ofStep, half), activations[half], sum);
      }
    }
  }

  // The same additions in the same order, whichever threads hold the groups.
  static float sumOverGroups(const float (&own)[1]) { return sumOverQuarters(own[0]); }
  static float sumOverGroups(const float (&own)[4]) {
    return __fadd_rn(__fadd_rn(own[0], own[1]), __fadd_rn(own[2], own[3]));
  }

  static int joined(const int (&sums)[4], int row) { return sums[2 * row] + 256 * sums[2 * row + 1]; }
};

// Floating-point weights, in true F32.
template <int columns, class F>
struct Sums<columns, F, true> {
  static constexpr int passes = (columns + 3) / 4;
  static constexpr int fetchedAt = SPAN * 512, sliceBytes = 2 * fetchedAt;

  const u8* quarter;

  explicit Sums(u32) {}

  static void stage(u8* slice, const Quads& quads, u32 lane) {
    for (int step = 0; step < SPAN; step++)
      *reinterpret_cast<float4*>(slice + step * 512 + lane % 8 * 64 + lane / 8 * 16) = quads[step];
  }

  void load(const u8* slices, u32 lane) { quarter = slices + lane % 4 * 16; }

  void multiply(float2 (&totals)[passes], const SpanUnits& units, u32 lane) const {
    float sums[columns][2] = {};
#pragma unroll
    for (int step = 0; step < SPAN; step++) {
      const Group groups[2] = {Group::load(units[step], Place{lane / 4, lane % 4}),
                               Group::load(units[step], Place{8 + lane / 4, lane % 4})};
#pragma unroll
      for (int i = 0; i < groupValues * columns; i += 4) {
        const int column = i / 4 % columns, first = i / 4 / columns * 4;
        const float4 x = *reinterpret_cast<const float4*>(quarter + column * sliceBytes + step * 512 + first * 16);
#pragma unroll
        for (int row = 0; row < 2; row++) {
          const auto weight = [&](int next) { return groups[row].value(first + next); };
          sums[column][row] =
              fmaf(weight(3), x.w, fmaf(weight(2), x.z, fmaf(weight(1), x.y, fmaf(weight(0), x.x, sums[column][row]))));
        }
      }
    }
#pragma unroll
    for (int column = 0; column < columns; column++) {
      const float2 sum = {sumOverQuarters(sums[column][0]), sumOverQuarters(sums[column][1])};
      if (column % 4 == lane % 4) totals[column / 4] = totals[column / 4] + sum;
    }
  }
};
