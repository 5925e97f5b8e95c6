// The arithmetic of the matvec schedule: one strip by a warp's SPAN steps. A column's sums never depend on
// the columns beside it, nor on how many there are.
//
//   stage      puts one column's activations into its slice of shared memory, where they were fetched to `fetchedAt`
//   load       takes up the slices of all columns
//   multiply   gives rows 2g and 2g+1 for column q + 4*pass, where g is lane / 4 and q is lane % 4
#pragma once
#include "activations.cuh"
#include "async.cuh"
#include "layout.cuh"

using Quads = float4[SPAN];
using SpanUnits = const u8* [SPAN];

inline float sumOverQuarters(float own) {
  own += __shfl_xor_sync(allLanes, own, 1);
  return own + __shfl_xor_sync(allLanes, own, 2);
}

// Reads a thread's quarter of the four groups in each of its two lines, and the scales of `groups` of them.
template <int groups>
struct QuarterReader {
  static constexpr int secondPlane = Codes::words > 4 ? 4 : 2;
  Offsets evenRow;

  explicit QuarterReader(u32 lane) : evenRow(Place{lane / 4, groups == 1 ? lane % 4 : 0}) {
#pragma unroll
    for (int plane = 0; plane < Codes::words; plane += secondPlane) {
      const int width = planeWidth(Codes::words, plane);
      evenRow.codes[plane] = width == 4 ? wordAt(plane, {lane % 8, lane / 8}, 0)
                                        : wordAt(plane, {lane / 4, 0}, lane % 4 * width / 4);
    }
    evenRow = evenRow.inRegisters();
  }

  Offsets ofRow(int row) const { return row ? evenRow.ofOddRow() : evenRow; }

  // words is indexed by plane, then by group.
  void read(u32 (&words)[2][4], const u8* unit, int row) const {
#pragma unroll
    for (int plane = 0; plane < Codes::words; plane += secondPlane) {
      const u32 at = ofRow(row).codes[plane];
      if (planeWidth(Codes::words, plane) == 4) {
        loadMatrices(words[plane > 0], sharedAddress(unit) + at);
      } else {
        const auto ofGroups = *reinterpret_cast<const Words<4>*>(unit + at);
        for (int group = 0; group < 4; group++) words[plane > 0][group] = ofGroups.word[group];
      }
    }
  }
};

// Quantized weights, on the integer tensor cores. Activations become 16-bit integers, with a power-of-two factor
// for each slice, and go in as two columns of bytes. So codes need no conversion, and each group's sum is exact
// until it is scaled.
template <int columns, class F = Format, bool = F::isFloat>
struct Sums {
  static constexpr int passes = (columns + 3) / 4;
  // Slices start on whole sectors, or activations would arrive at a third of the speed.
  static constexpr int inverseAt = SPAN * 256, sliceBytes = SPAN * 512, fetchedAt = 0;
  // Signed bytes spare a correction for the zero. Other codes are small enough to pass as they are.
  static constexpr bool isSigned = F::zero == F::Codes::signedZero;
  static constexpr int scales = F::scalesPerGroup, zero = isSigned ? 0 : F::zero, parts = F::Codes::signedParts;
  static constexpr float codeUnit = isSigned ? F::Codes::signedUnit : 1;
  static_assert(isSigned ? !F::hasOffset : F::Codes::words < 8 && !F::Codes::bias);
  // A single token leaves columns spare. Each group then gets its own two, and a thread scales one group, not four.
  static constexpr int ownGroups = columns == 1 ? 1 : 4;
  using GroupSums = int[ownGroups][scales][4];

  u32 limbs[SPAN][passes][4][2];
  int activationSums[SPAN][passes][ownGroups][scales];
  float inverse[passes];
  QuarterReader<ownGroups> reader;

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
      u32* low = reinterpret_cast<u32*>(slice + step * 256 + lane / 16 * 128 + lane % 4 * 16) + lane / 4 % 4;
      low[0] = pickBytes(front, back, 0x5410) ^ inAllBytes(128);
      low[16] = pickBytes(front, back, 0x7632);
    }
    // Integers cannot hold an infinity or a NaN, so the factor passes it on.
    if (lane == 0)
      *reinterpret_cast<float*>(slice + inverseAt) =
          fmaf(__uint_as_float(largest), 0, inversePowerOfTwo(factor) * codeUnit);
  }

  void load(const u8* slices, u32 lane) {
#pragma unroll
    for (int pass = 0; pass < passes; pass++) {
      inverse[pass] =
          *reinterpret_cast<const float*>(slices + (4 * pass + lane % 4) % columns * sliceBytes + inverseAt);
#pragma unroll
      for (int step = 0; step < SPAN; step++) {
        const u8* own = slices + (4 * pass + lane / 8) % columns * sliceBytes + step * 256 + lane % 8 * 16;
        const uint4 words[2] = {*reinterpret_cast<const uint4*>(own), *reinterpret_cast<const uint4*>(own + 128)};
#pragma unroll
        for (int i = 0; i < 8; i++) {
          u32& limb = limbs[step][pass][i / 2][i % 2];
          limb = ownGroups == 4 || lane / 8 == i / 2 ? (&words[i / 4].x)[i % 4] : 0;
          asm volatile("" : "+r"(limb));  // or the choice is made again for every strip
        }

        if constexpr (zero != 0 || F::hasOffset) {
          constexpr u32 ones = inAllBytes(1);
          GroupSums sums = {};
#pragma unroll
          for (int group = 0; group < 4; group++)
            addProducts(sums[group % ownGroups], {{ones, ones}, {ones, ones}}, limbs[step][pass][group]);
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
      u32 words[2][2][4];
      reader.read(words[0], units[step], 0);
      reader.read(words[1], units[step], 1);
#pragma unroll
      for (int product = 0; product < 4 * parts; product++) {
        const int group = product / parts;
        u32 codes[2][2];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const auto word = [&](int plane) { return words[i % 2][plane > 0][group]; };
          codes[i / 2][i % 2] = isSigned ? F::Codes::signedBytes(word, lane % 4, i / 2, product % parts)
                                         : F::Codes::bytes(word, lane % 4, i / 2);
        }
#pragma unroll
        for (int pass = 0; pass < passes; pass++)
          addProducts(sums[pass][group % ownGroups], codes, limbs[step][pass][group]);
      }
#pragma unroll
      for (int row = 0; row < 2; row++) {
        const ScaleBits<ownGroups> bits(units[step], reader.ofRow(row));
#pragma unroll
        for (int i = 0; i < ownGroups * scales * passes; i++) {
          const int pass = i % passes, half = i / passes % scales, group = i / passes / scales;
          const int activations = activationSums[step][pass][group][half];
          const int product = joined(sums[pass][group][half], row) - (zero ? zero * activations : 0);
          float& sum = ofGroup[pass][row][group];
          sum = fmaf(F::scale(bits.ofGroup(group), bits.ofStep, half), product, sum);
          if constexpr (F::hasOffset) sum = fmaf(F::offset(bits.ofGroup(group), bits.ofStep, half), activations, sum);
        }
      }
    }
#pragma unroll
    for (int pass = 0; pass < passes; pass++) {
      totals[pass] = {fmaf(sumOverGroups(ofGroup[pass][0]), inverse[pass], totals[pass].x),
                      fmaf(sumOverGroups(ofGroup[pass][1]), inverse[pass], totals[pass].y)};
    }
  }

  // The same additions in the same order, whichever threads hold the groups.
  static float sumOverGroups(const float (&own)[1]) { return sumOverQuarters(own[0]); }
  static float sumOverGroups(const float (&own)[4]) {
    return __fadd_rn(__fadd_rn(own[0], own[1]), __fadd_rn(own[2], own[3]));
  }

  static int joined(const int (&sums)[4], int row) { return sums[2 * row] + 256 * sums[2 * row + 1]; }

  // codes is indexed by half of the group, then by row.
  static void addProducts(int (&sums)[scales][4], const u32 (&codes)[2][2], const u32 (&x)[2]) {
    if constexpr (scales == 1) {
      asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+r"(sums[0][0]), "+r"(sums[0][1]), "+r"(sums[0][2]), "+r"(sums[0][3])
          : "r"(codes[0][0]), "r"(codes[0][1]), "r"(codes[1][0]), "r"(codes[1][1]), "r"(x[0]), "r"(x[1]));
    } else {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+r"(sums[half][0]), "+r"(sums[half][1]), "+r"(sums[half][2]), "+r"(sums[half][3])
            : "r"(codes[half][0]), "r"(codes[half][1]), "r"(x[half]));
      }
    }
  }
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
