// One small decoder for each GGUF type. A weight is scale * (code - zero) + offset.
//
//   code(block, i)       the code of value i of a raw block; a table format gives the letter itself
//   groupBits(block, i)  the scale bits that belong to the 32 values from i on
//   stepBits(block)      the scale bits that 128 values share
//   scale, offset        from those bits, for the first or second 16 values of the group
//   unit, multiple       if there are bits of both kinds, the scale is multiple(unit): a half times an integer
//   wholeOffset          if the offset is a whole number of units, it is wholeOffset(unit)
//   addLifted            for unsigned codes with two scales: applies those to matvec's sums, as integers
#pragma once
#include "codes.cuh"

inline u32 read16(const u8* bytes) { return bytes[0] | bytes[1] << 8; }
inline u32 read32(const u8* bytes) { return read16(bytes) | read16(bytes + 2) << 16; }
inline u32 field(u32 bits, int index, int width) { return bits >> index * width & ((1 << width) - 1); }

// Value i of `count` bytes that hold one run of values in their lowest fields, the next run above it, and so on.
inline u32 striped(const u8* bytes, int i, int count, int width) {
  const int perRun = count * 8 / width;
  return field(bytes[i / perRun * count + i % count], i % perRun / count, width);
}

// A group's scale bits: those of a word, from one of its bytes on.
struct Bits {
  u32 word;
  int firstByte = 0;

  u32 byte(int i) const { return field(word, firstByte + i, 8); }
  Bits nibbles(int upper) const { return {word >> 4 * upper & inAllBytes(15), firstByte}; }
  float half(int i) const { return halfToFloat(word >> 8 * firstByte + 16 * i); }

  // factor * (byte i - bias), exact for a factor that was a half. A byte in the mantissa of 2^15 needs no conversion.
  float times(float factor, int i, int bias = 0) const {
    return fmaf(__uint_as_float(pickBytes(word, heldConstant(0x47000000), 0x7404 + 0x10 * (firstByte + i))), factor,
                -(32768 + bias) * factor);
  }
};

template <class Packing, int groupBytes_, int stepBytes_>
struct FormatOf {
  using Codes = Packing;
  static constexpr int groupBytes = groupBytes_, stepBytes = stepBytes_;
  static constexpr int zero = 0;
  static constexpr int scalesPerGroup = 1;
  static constexpr bool isFloat = false, hasOffset = false, hasWholeOffset = false, needsFactor = true;
  static constexpr bool hasMultiples = groupBytes > 0 && stepBytes > 0;
  // The bits of the largest code, if its multiples can have more bits than a half.
  static constexpr int longCodeBits = 0;

  static u32 groupBits(const u8*, int) { return 0; }
  static u32 stepBits(const u8*) { return 0; }
  static float offset(Bits, u32, int) { return 0; }
};

template <int bits>
struct Float : FormatOf<Verbatim<bits>, 0, 0> {
  static constexpr bool isFloat = true;
  static u32 code(const u8* block, int) { return bits == 32 ? read32(block) : read16(block); }
};
struct F32 : Float<32> {
  static float value(u32 bits) { return __uint_as_float(bits); }
};
struct F16 : Float<16> {
  static constexpr bool needsFactor = false;
  static float value(u32 bits) { return halfToFloat(bits); }
};
struct BF16 : Float<16> {
  static float value(u32 bits) { return __uint_as_float(bits << 16); }
};

// A half at byte `at` scales the whole block.
template <class Packing, int zero_, int at = 0>
struct HalfScaled : FormatOf<Packing, (BLOCK_VALUES < 128 ? 2 : 0), (BLOCK_VALUES < 128 ? 0 : 2)> {
  static constexpr int zero = zero_;
  static u32 groupBits(const u8* block, int) { return read16(block + at); }
  static u32 stepBits(const u8* block) { return read16(block + at); }
  static float scale(Bits group, u32 step, int) { return BLOCK_VALUES < 128 ? group.half(0) : halfToFloat(step); }
};

template <class Packing>
struct HalfScaledWithOffset : FormatOf<Packing, 4, 0> {
  static constexpr bool hasOffset = true;
  static u32 groupBits(const u8* block, int) { return read32(block); }
  static float scale(Bits group, u32, int) { return group.half(0); }
  static float offset(Bits group, u32, int) { return group.half(1); }
};

inline u32 fiveBits(const u8* high, int i) { return striped(high + 4, i, 16, 4) | field(read32(high), i, 1) << 4; }

struct Q4_0 : HalfScaled<Linear<4>, 8> {
  static int code(const u8* block, int i) { return striped(block + 2, i, 16, 4); }
};
struct Q4_1 : HalfScaledWithOffset<Linear<4>> {
  static int code(const u8* block, int i) { return striped(block + 4, i, 16, 4); }
};
struct Q5_0 : HalfScaled<Linear<4, 1>, 16> {
  static int code(const u8* block, int i) { return fiveBits(block + 2, i); }
};
struct Q5_1 : HalfScaledWithOffset<Linear<4, 1>> {
  static int code(const u8* block, int i) { return fiveBits(block + 4, i); }
};
struct Q8_0 : HalfScaled<Bytes, 128> {
  static int code(const u8* block, int i) { return block[2 + i] ^ 0x80; }
};
struct Q2_0 : HalfScaled<Linear<2>, 1> {
  static int code(const u8* block, int i) { return field(block[2 + i / 4], i % 4, 2); }
};
struct Q1_0 : HalfScaled<Linear<1>, 0> {
  static constexpr bool hasOffset = true;
  static int code(const u8* block, int i) { return field(block[2 + i / 8], i % 8, 1); }
  static float scale(Bits, u32 step, int) { return 2 * halfToFloat(step); }
  static float offset(Bits, u32 step, int) { return -halfToFloat(step); }
};
struct TQ2_0 : HalfScaled<Linear<2>, 1, 64> {
  static int code(const u8* block, int i) { return striped(block, i, 32, 2); }
};
struct TQ1_0 : HalfScaled<Linear<2>, 1, 52> {
  // A byte is a base-3 fraction. Runs of 32, 16 and 4 bytes give up one digit at a time.
  static int code(const u8* block, int i) {
    const int run = i < 160 ? 32 : i < 240 ? 16 : 4, first = i < 160 ? 0 : i < 240 ? 160 : 240;
    u8 fraction = block[first / 5 + (i - first) % run];
    for (int digit = (i - first) / run; digit > 0; digit--) fraction *= 3;
    return fraction * 3 >> 8;
  }
};

struct Q2_K : FormatOf<Linear<2>, 2, 4> {
  static constexpr int scalesPerGroup = 2;
  static constexpr bool hasOffset = true;
  static int code(const u8* block, int i) { return striped(block + 16, i, 32, 2); }
  // A byte of scales and a byte of minima, each with the first half's nibble on top.
  static u32 groupBits(const u8* block, int i) {
    const u32 first = block[i / 16], second = block[i / 16 + 1];
    return first % 16 << 4 | second % 16 | first / 16 << 12 | second / 16 << 8;
  }
  static u32 stepBits(const u8* block) { return read32(block + 80); }
  static float unit(u32 step) { return halfToFloat(step); }
  static float multiple(float of, Bits group, int half) { return group.nibbles(1 - half).times(of, 0); }
  static float scale(Bits group, u32 step, int half) { return multiple(unit(step), group, half); }
  static float offset(Bits group, u32 step, int half) {
    return group.nibbles(1 - half).times(-halfToFloat(step >> 16), 1);
  }

  // Adds 16 times a group's result. products[1] is 16 times too high, as is the first half's nibble of each byte.
  static float addLifted(float sum, Bits group, u32 step, const int (&products)[2], const int (&activations)[2]) {
    const auto weighed = [&](int byte, int first, int second) {
      const u32 nibbles = group.word >> 8 * (group.firstByte + byte);
      return int(nibbles & 0xf0) * first + int(nibbles & 0xf) * second;
    };
    sum = fmaf(unit(step), weighed(0, products[0], products[1]), sum);
    return fmaf(-halfToFloat(step >> 16), weighed(1, activations[0], 16 * activations[1]), sum);
  }
};

// A half at byte `at`, times a byte for each 16 or 32 values. The byte is `bias` too high, and counts 1/`divisor`.
template <class Packing, int scales, int at, int bias, int divisor = 1, int bytes = scales>
struct ByteScaled : FormatOf<Packing, bytes, 2> {
  static constexpr int scalesPerGroup = scales;
  static u32 stepBits(const u8* block) { return read16(block + at); }
  static float unit(u32 step) { return halfToFloat(step) * (1.0f / divisor); }
  static float multiple(float of, Bits group, int half) { return group.times(of, half, bias); }
  static float scale(Bits group, u32 step, int half) { return multiple(unit(step), group, half); }
};

struct Q3_K : ByteScaled<Linear<2, 1>, 2, 108, 32> {
  static constexpr int zero = 4;
  static int code(const u8* block, int i) { return striped(block + 32, i, 32, 2) | striped(block, i, 32, 1) << 2; }
  static u8 factor(const u8* block, int j) { return striped(block + 96, j, 8, 4) | striped(block + 104, j, 4, 2) << 4; }
  static u32 groupBits(const u8* block, int i) { return factor(block, i / 16) | factor(block, i / 16 + 1) << 8; }
};

template <class Packing>
struct SixBitScaled : FormatOf<Packing, 2, 4> {
  static constexpr bool hasOffset = true;
  static u32 sixBits(const u8* packed, int j, int isMinimum) {
    const u8* low = packed + 4 * isMinimum;
    return j < 4 ? low[j] & 63 : field(packed[j + 4], isMinimum, 4) | low[j - 4] >> 6 << 4;
  }
  static u32 groupBits(const u8* block, int i) {
    return sixBits(block + 4, i / 32, 0) | sixBits(block + 4, i / 32, 1) << 8;
  }
  static u32 stepBits(const u8* block) { return read32(block); }
  static float unit(u32 step) { return halfToFloat(step); }
  static float multiple(float of, Bits group, int) { return group.times(of, 0); }
  static float scale(Bits group, u32 step, int half) { return multiple(unit(step), group, half); }
  static float offset(Bits group, u32 step, int) { return group.times(-halfToFloat(step >> 16), 1); }
};
struct Q4_K : SixBitScaled<Linear<4>> {
  static int code(const u8* block, int i) { return striped(block + 16, i, 32, 4); }
};
struct Q5_K : SixBitScaled<Linear<4, 1>> {
  static int code(const u8* block, int i) { return striped(block + 48, i, 32, 4) | striped(block + 16, i, 32, 1) << 4; }
};
struct Q6_K : ByteScaled<Linear<4, 2>, 2, 208, 128> {
  static constexpr int zero = 32, longCodeBits = 6;
  static int code(const u8* block, int i) { return striped(block, i, 64, 4) | striped(block + 128, i, 32, 2) << 4; }
  static u32 groupBits(const u8* block, int i) { return read16(block + 192 + i / 16) ^ 0x8080; }
};

#ifdef CODEBOOK
#include "codebook_formats.cuh"
#endif

using Format = TYPE;
