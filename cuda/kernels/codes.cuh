// How the 32 codes of a group are packed into words, so that two at a time become exact halves.
// Each packing has `words`, `put` for the repacker and `pair` for everyone else.
#pragma once
#include "basics.cuh"

constexpr u32 inBothHalves(u32 bits) { return bits * 0x10001; }

// Unsigned integers, as a plane of low bits and an optional plane of high bits. A code that is dropped
// into the mantissa of a half at bit `at` reads as 2^(10-at) + code, so no conversion is needed.
template <int lowBits, int highBits = 0>
struct Linear {
  static constexpr int words = lowBits + highBits;
  static constexpr int largest = (1 << words) - 1;
  static constexpr int pairsPerWord = 16 / lowBits;
  static constexpr int lowWordsPerHigh = lowBits / larger(highBits, 1);

  static constexpr int lowWord(int pair) { return pair / pairsPerWord; }
  static constexpr int lowBit(int pair) { return pair % pairsPerWord * lowBits; }
  // High bits keep the spacing of the low ones, so that one shift serves several pairs.
  static constexpr int highWord(int pair) { return lowBits + lowWord(pair) / lowWordsPerHigh; }
  static constexpr int highBit(int pair) { return lowBit(pair) + lowWord(pair) % lowWordsPerHigh * highBits; }

  static void put(u32* packed, int index, int code) {
    const int pair = index / 2, half = index % 2 * 16;
    packed[lowWord(pair)] |= u32(code & ((1 << lowBits) - 1)) << (lowBit(pair) + half);
    if constexpr (highBits > 0) packed[highWord(pair)] |= u32(code >> lowBits) << (highBit(pair) + half);
  }

  // Codes 2*pair and 2*pair+1, each minus `zero`.
  static Half2 pair(const u32* packed, int pair, u32 zero) {
    const int at = lowBit(pair) % 8;
    const u32 base = inBothHalves((25 - at) << 10), word = packed[lowWord(pair)];
    u32 biased = lowBits == 8 ? pickBytes(word, base, pair % 2 ? 0x5351 : 0x5250)
                              : maskInto(word >> (lowBit(pair) - at), inBothHalves(((1 << lowBits) - 1) << at), base);
    if constexpr (highBits > 0) {
      const int shift = highBit(pair) - (at + lowBits);
      const u32 high = shift >= 0 ? packed[highWord(pair)] >> shift : packed[highWord(pair)] << -shift;
      biased = maskInto(high, inBothHalves(((1 << highBits) - 1) << (at + lowBits)), biased);
    }
    return subtract(biased, base + zero * inBothHalves(1 << at));
  }
};

#ifdef ALPHABET
// The signed bytes that a table code can stand for, in ascending order.
constexpr int letter(int code) {
  constexpr int alphabet[16] = {ALPHABET};
  return alphabet[code];
}

// Letters first to first+3, each times `sign` plus `bias`, as the bytes of a word.
constexpr u32 letterWord(int first, int sign, int bias) {
  u32 word = 0;
  for (int i = 0; i < 4; i++) word |= u32(letter(first + i) * sign + bias) << 8 * i;
  return word;
}

template <int letters>
inline u32 codeOfLetter(int value) {
  u32 code = 0;
#pragma unroll
  for (int i = 1; i < letters; i++) code = letter(i) == value ? i : code;
  return code;
}

// Half of four letters that are held as bytes with a bias of 128.
inline Half2 letterPair(u32 bytes, int pair) {
  constexpr u32 base = inBothHalves(0x6400);
  return subtract(pickBytes(bytes, base, pair % 2 ? 0x5352 : 0x5150), base + inBothHalves(128));
}

// Sixteen letters: eight that are at most 0, then eight that are at least 0. Their magnitudes have 7 bits,
// so a byte pick yields 0 for a code from the other eight.
struct Table4 {
  static constexpr int words = 4;

  static void put(u32* packed, int index, int value) { packed[index / 8] |= codeOfLetter<16>(value) << index % 8 * 4; }

  static Half2 pair(const u32* packed, int pair, u32) {
    constexpr u32 below[] = {letterWord(0, -1, 0), letterWord(4, -1, 0)};
    constexpr u32 above[] = {letterWord(8, 1, 0), letterWord(12, 1, 0)};
    const u32 word = packed[pair / 4], shift = pair / 2 % 2 * 16;
    const u32 negative = pickBytes(below[0], below[1], word >> shift);
    const u32 positive = pickBytes(above[0], above[1], (word ^ 0x88888888) >> shift);
    return letterPair(0x80808080 + positive - negative, pair);
  }
};

// Eight letters. Three words hold 24 codes in their nibbles, and the last 8 in the nibbles' top bits.
struct Table3 {
  static constexpr int words = 3;

  static void put(u32* packed, int index, int value) {
    const u32 code = codeOfLetter<8>(value), at = index % 8 * 4;
    for (int word = 0; word < words; word++) {
      if (index / 8 == word) packed[word] |= code << at;
      if (index / 8 == words) packed[word] |= (code >> word & 1) << (at + 3);
    }
  }

  static Half2 pair(const u32* packed, int pair, u32) {
    constexpr u32 table[] = {letterWord(0, 1, 128), letterWord(4, 1, 128)};
    const u32 codes = pair / 4 < words ? packed[pair / 4 % words] & 0x77777777
                                       : maskInto(packed[0] >> 3, 0x11111111,
                                                  maskInto(packed[1] >> 2, 0x22222222, packed[2] >> 1 & 0x44444444));
    return letterPair(pickBytes(table[0], table[1], codes >> pair / 2 % 2 * 16), pair);
  }
};
#else
struct Table4;
struct Table3;
#endif

// Floating-point values, kept as they are.
template <int bits>
struct Verbatim {
  static constexpr int words = bits;

  static void put(u32* packed, int index, u32 value) { packed[index * bits / 32] |= value << index * bits % 32; }
};
