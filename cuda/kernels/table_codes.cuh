// Packings whose codes stand for the letters of an alphabet of signed bytes. A code has a nibble, so that
// it can pick its letter out of a register.
#pragma once
#include "codes.cuh"

// Letters are in ascending order.
constexpr int letter(int code) {
  constexpr int alphabet[16] = {ALPHABET};
  return alphabet[code];
}

// Letters first to first+3, each times `sign` plus `bias`, as the bytes of a word.
constexpr u32 letterWord(int first, int sign, int bias) {
  u32 word = 0;
  for (int i = 0; i < 4; i++) word |= u32(u8(letter(first + i) * sign + bias)) << 8 * i;
  return word;
}

template <int letters>
inline u32 codeOfLetter(int value) {
  u32 code = 0;
#pragma unroll
  for (int i = 1; i < letters; i++) code = letter(i) == value ? i : code;
  return code;
}

// The first bit of a value's nibble, among those of its quarter.
inline int nibbleBit(int index) { return index / 16 * 16 + index % 4 * 4; }

// A half's four nibbles, at the bottom. A shift would wait for the same unit as the picks, and a dot product does not.
inline u32 nibblesOf(u32 word, int half) { return half ? __dp2a_lo(word, 0x100u, 0u) : word; }

// Sixteen letters: eight that are at most 0, then eight that are at least 0. Their magnitudes have 7 bits,
// so a byte pick yields 0 for a code from the other eight.
struct Table4 : ByBytes<Table4> {
  static constexpr int words = 4, bias = 128, signedParts = 2, signedZero = 0;

  static void put(u32* packed, int index, int value) {
    packed[index / 4 % 4] |= codeOfLetter<16>(value) << nibbleBit(index);
  }

  template <class Word>
  static u32 bytes(Word word, u32, int half) {
    constexpr u32 below[] = {letterWord(0, -1, 0), letterWord(4, -1, 0)};
    constexpr u32 above[] = {letterWord(8, 1, 0), letterWord(12, 1, 0)};
    const u32 codes = word(0);
    const u32 negative = pickBytes(heldConstant(below[0]), below[1], nibblesOf(codes, half));
    const u32 positive = pickBytes(heldConstant(above[0]), above[1], nibblesOf(codes ^ 0x88888888, half));
    return inAllBytes(bias) + positive - negative;
  }

  // Among negative letters a code from the other eight picks -1, so those others are 1 too high. A 0 has the later
  // code.
  template <class Word>
  static u32 signedBytes(Word word, u32, int half, int part) {
    constexpr u32 below[] = {letterWord(0, 1, 0), letterWord(4, 1, 0) | inAllBytes(128)};
    constexpr u32 above[] = {letterWord(8, 1, 1), letterWord(12, 1, 1)};
    static_assert(letter(6) < 0 && (letter(7) < 0 || letter(8) == 0) && letter(15) < 127);
    if (part == 0) return pickBytes(heldConstant(below[0]), below[1], nibblesOf(word(0), half));
    return pickBytes(heldConstant(above[0]), above[1], nibblesOf(word(0) ^ 0x88888888, half));
  }
};

// Eight letters, as a plane of two low bits and a plane of high bits.
struct Table3 : ByBytes<Table3> {
  static constexpr int words = 3, bias = 128, signedParts = 1, signedZero = 0;

  static void put(u32* packed, int index, int value) {
    const u32 code = codeOfLetter<8>(value), quarter = index / 4 % 4;
    packed[quarter / 2] |= (code & 3) << (nibbleBit(index) + quarter % 2 * 2);
    packed[2] |= code >> 2 << (nibbleBit(index) + quarter);
  }

  template <int added = bias, class Word>
  static u32 bytes(Word word, u32 quarter, int half) {
    constexpr u32 letters[] = {letterWord(0, 1, added), letterWord(4, 1, added)};
    const u32 codes = maskInto(rotateRight(word(2), quarter - 2), 0x44444444, word(0) >> quarter % 2 * 2 & 0x33333333);
    return pickBytes(heldConstant(letters[0]), letters[1], nibblesOf(codes, half));
  }

  template <class Word>
  static u32 signedBytes(Word word, u32 quarter, int half, int) {
    return bytes<0>(word, quarter, half);
  }
};
