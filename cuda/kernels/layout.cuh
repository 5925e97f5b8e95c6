// The one layout of resident weights.
//
// A matrix is cut into strips of 16 rows, and a strip into units of 128 columns (one step). A unit is 64 groups
// of 32 values. The order of K within a step is free as long as activations follow it. So a thread owns two whole
// groups, in two rows, and works out a scale once for 32 weights. Only a matvec of several tokens shares a group out.
//
//   matrix: | strip 0: unit, unit, ... | strip 1 ... | one float factor for each row |
//   unit:   | codes, in planes of 4, 2 or 1 words a group | group bits | step bits of each row |
//
// A row's factor is the power of two that brings its weights into half's range.
#pragma once
#include "formats.cuh"

using Codes = Format::Codes;

constexpr int stripRows = 16, stepValues = 128, groupValues = 32, unitGroups = 64;
constexpr int groupBitsAt = unitGroups * 4 * Codes::words;
constexpr int stepBitsAt = groupBitsAt + unitGroups * Format::groupBytes;
constexpr int unitBytes = stepBitsAt + stripRows * Format::stepBytes;
static_assert(unitBytes == UNIT_BYTES, "the planner has another size for this type");

// The resident shape of the part that a launch works on.
struct Weights {
  u64 matrixBytes;
  u32 rows, strips, steps, matrices;
  u32 firstRow, firstMatrix;

  u64 stripBytes() const { return u64(steps) * unitBytes; }
  u64 unitAt(u32 strip, u32 step) const { return strip * stripBytes() + u64(step) * unitBytes; }
  u64 factorAt(u32 row) const { return strips * stripBytes() + u64(row) * sizeof(float); }
  float factor(const u8* matrix, u32 row) const {
    return __ldg(reinterpret_cast<const float*>(matrix + factorAt(row)));
  }
};

// Where a group lies in its unit. Even rows have the first 8 lines, so that a thread's two rows, which are
// 8 lines apart, are neighbours in the output.
struct Place {
  u32 line, group;

  static Place ofRow(u32 row, u32 group) { return {row % 2 * 8 + row / 2, group}; }

  // Where a word of the group lies in its plane. No banks clash, whether the lanes of a line read a group each, or a
  // quarter of all four: a wide plane keeps a group's words together, and a narrow one the same word of each group.
  u32 ofCodes(u32 width, u32 word) const {
    if (width == 4) return line * 16 + (group ^ line / 2 % 4) * 4 + word;
    return (line * width + (word ^ line / 4 % width)) * 4 + group;
  }
  u32 ofScales() const { return line * 4 + group; }
};

// The offset in a unit of a group's word, in the plane that starts at its word `plane`.
inline u32 wordAt(int plane, Place place, u32 word) {
  return 4 * (plane * unitGroups + place.ofCodes(planeWidth(Codes::words, plane), word));
}

template <int count>
struct alignas(4 * count) Words {
  u32 word[count];
};

template <int bytes>
struct UnsignedOf {
  using Type = u32;
};
template <>
struct UnsignedOf<1> {
  using Type = u8;
};
template <>
struct UnsignedOf<2> {
  using Type = u16;
};
using GroupBits = UnsignedOf<Format::groupBytes>::Type;
using StepBits = UnsignedOf<Format::stepBytes>::Type;

// The offsets in a unit of all that a group has.
struct Offsets {
  u32 codes[Codes::words], groupBits, stepBits;

  Offsets() = default;
  Offsets(Place place)
      : groupBits(groupBitsAt + place.ofScales() * Format::groupBytes),
        stepBits(stepBitsAt + place.line * Format::stepBytes) {
#pragma unroll
    for (int i = 0; i < Codes::words; i++) codes[i] = wordAt(planeOf(i), place, i - planeOf(i));
  }

  static constexpr int planeOf(int word) { return word < Codes::words / 4 * 4 ? word / 4 * 4 : word / 2 * 2; }
  static constexpr int widthOf(int word) { return planeWidth(Codes::words, planeOf(word)); }

  // For loops, which would else work them out again on every turn.
  Offsets inRegisters() const {
    Offsets own;
    own.groupBits = held(groupBits), own.stepBits = held(stepBits);
#pragma unroll
    for (int i = 0; i < Codes::words; i++)
      own.codes[i] = i > 0 && widthOf(i) == 4 ? own.codes[0] + 4 * (planeOf(i) * unitGroups + i % 4) : held(codes[i]);
    return own;
  }

  // The same group of the next row, if this row is even.
  Offsets ofOddRow() const {
    Offsets odd;
    odd.groupBits = groupBits + unitGroups / 2 * Format::groupBytes;
    odd.stepBits = stepBits + stripRows / 2 * Format::stepBytes;
#pragma unroll
    for (int i = 0; i < Codes::words; i++) odd.codes[i] = codes[i] + unitGroups / 2 * 4 * widthOf(i);
    return odd;
  }
};

// The scale bits of one group, or of all four in a line.
template <int groups>
struct ScaleBits {
  static constexpr int words = (groups * sizeof(GroupBits) + 3) / 4;
  Words<words> ofGroups = {};
  u32 ofStep = 0;

  ScaleBits(const u8* unit, const Offsets& at) {
    const GroupBits* first = reinterpret_cast<const GroupBits*>(unit + at.groupBits);
    if (Format::groupBytes)
      ofGroups = groups == 1 ? Words<words>{*first} : *reinterpret_cast<const Words<words>*>(first);
    if (Format::stepBytes) ofStep = *reinterpret_cast<const StepBits*>(unit + at.stepBits);
  }

  Bits ofGroup(int group) const {
    return {ofGroups.word[group * sizeof(GroupBits) / 4], int(group * sizeof(GroupBits) % 4)};
  }
};

// A weight, from its code as a byte, with the very value of ggml's decoding.
template <class F = Format>
inline float weightOf(int code, Bits ofGroup, u32 ofStep, int half) {
  const float scaled = F::scale(ofGroup, ofStep, half % F::scalesPerGroup) * (code - F::Codes::bias - F::zero);
  return F::hasOffset ? scaled + F::offset(ofGroup, ofStep, half % F::scalesPerGroup) : scaled;
}

struct Group {
  u32 codes[Codes::words] = {};
  u32 groupBits = 0, stepBits = 0;

  static Group load(const u8* unit, const Offsets& at) {
    Group group;
#pragma unroll
    for (int i = 0; i < Codes::words; i++) {
      if (Offsets::widthOf(i) < 4) {
        group.codes[i] = *reinterpret_cast<const u32*>(unit + at.codes[i]);
      } else if (i % 4 == 0) {
        const uint4 words = *reinterpret_cast<const uint4*>(unit + at.codes[i]);
        for (int j = 0; j < 4; j++) group.codes[i + j] = (&words.x)[j];
      }
    }
    const ScaleBits<1> bits(unit, at);
    group.groupBits = bits.ofGroup(0).word, group.stepBits = bits.ofStep;
    return group;
  }

  void store(u8* unit, Place place) const {
    const Offsets at(place);
#pragma unroll
    for (int i = 0; i < Codes::words; i++) *reinterpret_cast<u32*>(unit + at.codes[i]) = codes[i];
    if (Format::groupBytes) *reinterpret_cast<GroupBits*>(unit + at.groupBits) = groupBits;
    if (Format::stepBytes && place.group == 0) *reinterpret_cast<StepBits*>(unit + at.stepBits) = stepBits;
  }

  template <class F = Format>
  float value(int i) const {
    if constexpr (F::isFloat) {
      return F::value(codes[i * Codes::words / 32] >> i * Codes::words % 32);
    } else {
      return weightOf<F>(field(bytesOf<typename F::Codes>(codes, i / 4 % 4, i / 16), i % 4, 8), {groupBits}, stepBits,
                         i / 16);
    }
  }
};
