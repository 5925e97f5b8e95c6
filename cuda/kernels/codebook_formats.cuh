// The formats whose codes index a codebook. The repacker looks each entry up, so that
// multiplying kernels see only letters of a small alphabet.
#pragma once
#include "table_codes.cuh"

__device__ const signed char codebook[] = {CODEBOOK};

struct IQ4_NL : HalfScaled<Table4, 0> {
  static int code(const u8* block, int i) { return codebook[striped(block + 2, i, 16, 4)]; }
};
struct IQ4_XS : ByteScaled<Table4, 1, 0, 32> {
  static constexpr int longCodeBits = 7;
  static int code(const u8* block, int i) { return codebook[striped(block + 8, i, 16, 4)]; }
  static u32 groupBits(const u8* block, int i) {
    return field(read32(block + 4), i / 32, 4) | field(read16(block + 2), i / 32, 2) << 4;
  }
};

// The FP4 codebook holds twice the values, so both scales are halved.
struct MXFP4 : FormatOf<Table4, 1, 0> {
  static int code(const u8* block, int i) { return codebook[striped(block + 1, i, 16, 4)]; }
  static u32 groupBits(const u8* block, int) { return block[0]; }
  static float scale(Bits group, u32, int) {
    // Byte e is 2^(e-128). The larger of the two readings is right for normal floats, and for the two that are not.
    const int exponent = group.byte(0);
    return __int_as_float(max((exponent - 1) * 0x800000, (exponent + 1) * 0x200000));
  }
};
struct NVFP4 : FormatOf<Table4, 2, 0> {
  static constexpr int scalesPerGroup = 2;
  static int code(const u8* block, int i) { return codebook[striped(block + 4, i, 8, 4)]; }
  static u32 groupBits(const u8* block, int i) { return read16(block + i / 16); }
  static float scale(Bits group, u32, int half) {
    const u32 e4m3 = group.byte(half);
    return e4m3 == 0x7f ? 0 : halfToFloat((e4m3 & 0x7f) << 7) * 128;
  }
};

inline int withSign(int magnitude, u32 signs, int i) { return field(signs, i % 8, 1) ? -magnitude : magnitude; }
// Seven stored signs imply the eighth: the number of negatives is even.
inline u32 evenSigns(u32 seven) { return seven | (__popc(seven) & 1) << 7; }
inline u32 odd(u32 bits) { return 2 * bits + 1; }
inline u32 oddNibbles(u32 byte) { return odd(field(byte, 0, 4)) | odd(field(byte, 1, 4)) << 8; }

struct IQ2_XXS : ByteScaled<Table3, 1, 0, 0, 8> {
  static int code(const u8* block, int i) {
    const u8* group = block + 2 + i / 32 * 8;
    return withSign(codebook[group[i / 8 % 4] * 8 + i % 8], evenSigns(field(read32(group + 4), i / 8 % 4, 7)), i);
  }
  static u32 groupBits(const u8* block, int i) { return odd(block[9 + i / 4] >> 4); }
};
struct IQ2_XS : ByteScaled<Table3, 2, 0, 0, 8> {
  static int code(const u8* block, int i) {
    const u32 entry = read16(block + 2 + i / 8 * 2);
    return withSign(codebook[entry % 512 * 8 + i % 8], evenSigns(entry / 512), i);
  }
  static u32 groupBits(const u8* block, int i) { return oddNibbles(block[66 + i / 32]); }
};
struct IQ2_S : ByteScaled<Table3, 2, 0, 0, 8> {
  static int code(const u8* block, int i) {
    const u32 entry = block[2 + i / 8] | field(block[66 + i / 32], i / 8 % 4, 2) << 8;
    return withSign(codebook[entry * 8 + i % 8], block[34 + i / 8], i);
  }
  static u32 groupBits(const u8* block, int i) { return oddNibbles(block[74 + i / 32]); }
};
struct IQ3_XXS : ByteScaled<Table4, 1, 0, 0, 4> {
  static int code(const u8* block, int i) {
    const u32 signs = evenSigns(field(read32(block + 66 + i / 32 * 4), i / 8 % 4, 7));
    return withSign(codebook[block[2 + i / 4] * 4 + i % 4], signs, i);
  }
  static u32 groupBits(const u8* block, int i) { return odd(block[69 + i / 8] >> 4); }
};
// Its letters are the odd numbers up to 15, of both signs, so they need no table.
struct IQ3_S : ByteScaled<Linear<4, 0, true>, 1, 0, 0> {
  static constexpr float zero = 7.5f;
  static int code(const u8* block, int i) {
    const u32 entry = block[2 + i / 4] | field(block[66 + i / 32], i / 4 % 8, 1) << 8;
    return (withSign(codebook[entry * 4 + i % 4], block[74 + i / 8], i) + 15) / 2;
  }
  static u32 groupBits(const u8* block, int i) { return 2 * odd(field(read32(block + 106), i / 32, 4)); }
};

// An IQ1 value is -1, 0 or 1, moved up or down by an eighth. In IQ1_S a whole group moves together, which is an offset.
struct IQ1_S : ByteScaled<Linear<2>, 1, 0, 0, 8, 2> {
  static constexpr bool hasOffset = true, hasWholeOffset = true;
  static u32 highBits(const u8* block, int i) { return read16(block + 34 + i / 32 * 2); }
  static int code(const u8* block, int i) {
    return codebook[(block[2 + i / 8] | field(highBits(block, i), i / 8 % 4, 3) << 8) * 8 + i % 8] + 1;
  }
  static u32 groupBits(const u8* block, int i) {
    const u32 high = highBits(block, i);
    return odd(field(high, 4, 3)) * (8 | (high >> 15 ? 9 : 7) << 8);
  }
  static float wholeOffset(float of, Bits group) { return group.times(-of, 1); }
  static float offset(Bits group, u32 step, int) { return wholeOffset(unit(step), group); }
};

// Letters count eighths.
inline int eighths(u32 entry, int i, bool down) { return 8 * codebook[entry * 8 + i % 8] + (down ? -1 : 1); }

struct IQ1_M : ByteScaled<Table3, 2, 0, 0, 8> {
  static int code(const u8* block, int i) {
    const u32 high = field(block[32 + i / 16], i / 8 % 2, 4);
    return eighths(block[i / 8] | high % 8 << 8, i, high / 8);
  }
  static u32 groupBits(const u8* block, int i) {
    const u32 factors = field(read16(block + 48 + i / 64 * 2), i / 32 % 2, 6);
    return odd(factors % 8) | odd(factors / 8) << 8;
  }
  // The block's half is spread over the top nibbles of four words.
  static u32 stepBits(const u8* block) {
    u32 bits = 0;
    for (int word = 0; word < 4; word++) bits |= block[49 + 2 * word] >> 4 << 4 * word;
    return bits;
  }
};
