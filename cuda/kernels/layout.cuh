// The one layout of resident weights.
//
// A matrix is cut into strips of 16 rows, and a strip into units of 128 columns (one step). A unit is 64 groups
// of 32 values. The order of K within a step is free as long as activations follow it. So in a tile a thread owns
// two whole groups, in two rows, and works out a scale once for 32 weights; in a matvec four threads share each group.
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
  int line, group;

  static Place ofRow(int row, int group) { return {row % 2 * 8 + row / 2, group}; }

  // Codes are swizzled, so that no banks clash whether the lanes of a line read a group each or share one.
  int ofCodes() const { return line * 4 + (group ^ line / 2 % 4); }
  int ofScales() const { return line * 4 + group; }
};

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

// The scale bits of one group, or of all four in a line.
template <int groups>
struct ScaleBits {
  static constexpr int words = (groups * sizeof(GroupBits) + 3) / 4;
  Words<words> ofGroups = {};
  u32 ofStep = 0;

  ScaleBits(const u8* unit, Place place) {
    const GroupBits* first = reinterpret_cast<const GroupBits*>(unit + groupBitsAt) + place.ofScales();
    if (Format::groupBytes)
      ofGroups = groups == 1 ? Words<words>{*first} : *reinterpret_cast<const Words<words>*>(first);
    if (Format::stepBytes) ofStep = reinterpret_cast<const StepBits*>(unit + stepBitsAt)[place.line];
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

  static Group load(const u8* unit, Place place) {
    Group group;
    group.loadPlanes(unit, place);
    const ScaleBits<1> bits(unit, place);
    group.groupBits = bits.ofGroup(0).word, group.stepBits = bits.ofStep;
    return group;
  }

  template <int plane = 0>
  void loadPlanes(const u8* unit, Place place) {
    constexpr int width = planeWidth(Codes::words, plane);
    const auto words = reinterpret_cast<const Words<width>*>(unit + plane * 4 * unitGroups)[place.ofCodes()];
    for (int i = 0; i < width; i++) codes[plane + i] = words.word[i];
    if constexpr (plane + width < Codes::words) loadPlanes<plane + width>(unit, place);
  }

  template <int plane = 0>
  void store(u8* unit, Place place) const {
    constexpr int width = planeWidth(Codes::words, plane);
    Words<width> words;
    for (int i = 0; i < width; i++) words.word[i] = codes[plane + i];
    reinterpret_cast<Words<width>*>(unit + plane * 4 * unitGroups)[place.ofCodes()] = words;
    if constexpr (plane + width < Codes::words) {
      store<plane + width>(unit, place);
    } else {
      if (Format::groupBytes) reinterpret_cast<GroupBits*>(unit + groupBitsAt)[place.ofScales()] = groupBits;
      if (Format::stepBytes && place.group == 0) reinterpret_cast<StepBits*>(unit + stepBitsAt)[place.line] = stepBits;
    }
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
