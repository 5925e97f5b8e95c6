// The one layout of resident weights.
//
// A matrix is cut into strips of 16 rows, and a strip into units of 128 columns (one step). A unit is 64 groups
// of 32 values. A tensor-core thread owns two whole groups, in two rows: the order of K within a step is free
// as long as activations follow it, so a thread works out a scale once for 32 weights.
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
  float factor(const u8* matrix, u32 row) const { return __ldg(reinterpret_cast<const float*>(matrix + factorAt(row))); }
};

// Even rows come first, so that a thread's two rows are neighbours in the output.
inline int groupIndex(int row, int quarter) { return row % 2 * 32 + row / 2 * 4 + quarter; }

template <int bytes> struct UnsignedOf { using Type = u32; };
template <> struct UnsignedOf<1> { using Type = u8; };
template <> struct UnsignedOf<2> { using Type = u16; };

struct Group {
  u32 codes[Codes::words] = {};
  u32 groupBits = 0, stepBits = 0;

  template <int count>
  struct alignas(4 * count) Words {
    u32 word[count];
  };

  // Loads a group from a const unit, and stores it to any other.
  template <bool store, int first = 0, class Byte>
  void transfer(Byte* unit, int index) {
    if constexpr (first < Codes::words) {
      constexpr int left = Codes::words - first, count = left >= 4 ? 4 : left >= 2 ? 2 : 1;
      Words<count> words;
      for (int i = 0; store && i < count; i++) words.word[i] = codes[first + i];
      transferAs<store, Words<count>>(unit + first * 4 * unitGroups, index, words);
      for (int i = 0; i < count; i++) codes[first + i] = words.word[i];
      transfer<store, first + count>(unit, index);
    } else {
      if constexpr (Format::groupBytes > 0) transferAs<store, UnsignedOf<Format::groupBytes>::Type>(unit + groupBitsAt, index, groupBits);
      if constexpr (Format::stepBytes > 0) transferAs<store, UnsignedOf<Format::stepBytes>::Type>(unit + stepBitsAt, index / 4, stepBits);
    }
  }

  template <bool store, class Stored, class Byte, class Value>
  static void transferAs(Byte* plane, int index, Value& value) {
    if constexpr (store) {
      reinterpret_cast<Stored*>(plane)[index] = value;
    } else {
      value = reinterpret_cast<const Stored*>(plane)[index];
    }
  }

  static Group load(const u8* unit, int index) {
    Group group;
    group.transfer<false>(unit, index);
    return group;
  }

  // Weight i, with the very bits of ggml's decoding.
  template <class F = Format>
  float value(int i) const {
    if constexpr (F::isFloat) {
      return F::value(codes[i * Codes::words / 32] >> i * Codes::words % 32);
    } else {
      const int half = i / 16 % F::scalesPerGroup;
      const float scaled = F::scale(groupBits, stepBits, half) * halfToFloat(F::Codes::pair(codes, i / 2, F::zero) >> i % 2 * 16);
      return F::hasOffset ? scaled + F::offset(groupBits, stepBits, half) : scaled;
    }
  }
};
