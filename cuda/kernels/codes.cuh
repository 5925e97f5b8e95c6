// How the 32 codes of a group are packed into words.
//
// Codes come out four at a time. Quad (quarter, half) is the values from 16*half + 4*quarter on.
//
//   put          packs one code
//   bytes        a quad as unsigned bytes, each `bias` too high. `word(plane)` gives the quarter's word of the plane
//                that starts at that word, and `quarter` need not be a constant
//   signedBytes  a quad as signed bytes, in `signedParts` parts that add up to (code - signedZero) / signedUnit
//   pair         values `first` and `first`+2 of a quad, also `bias` too high, in the mantissas of two halves from
//                bit `pairBit` on. The other bits are those of `base`
#pragma once
#include "basics.cuh"

constexpr u32 inBothHalves(u32 bits) { return bits * 0x10001; }
constexpr u32 inAllBytes(u32 bits) { return bits * 0x01010101; }

inline u32 rotateRight(u32 bits, int places) { return __funnelshift_r(bits, bits, places); }

// A group's words are cut into planes of 4, 2 or 1, which its four quarters share evenly.
constexpr int planeWidth(int words, int plane) { return words - plane >= 4 ? 4 : words - plane >= 2 ? 2 : 1; }

template <class Packing>
inline auto wordsOfQuarter(const u32* packed, int quarter) {
  return [=](int plane) { return packed[plane + quarter * planeWidth(Packing::words, plane) / 4]; };
}

template <class Packing>
inline u32 bytesOf(const u32* packed, int quarter, int half) {
  return Packing::bytes(wordsOfQuarter<Packing>(packed, quarter), quarter, half);
}

// Unsigned integers of 1, 2 or 4 bits, and an optional plane of high bits. A quad takes the same bits of four bytes,
// in their lower nibbles for the first half and their upper ones for the second.
// If `isOdd`, the zero lies midway between two codes.
template <int lowBits, int highBits = 0, bool isOdd = false>
struct Linear {
  static constexpr int words = lowBits + highBits, bias = 0;
  static constexpr int signedParts = 1;
  static constexpr float signedZero = (1 << (words - 1)) - 0.5f * isOdd, signedUnit = 1.0f / (256 >> words);
  static constexpr u32 lowMask = (1 << lowBits) - 1, highMask = (1 << highBits) - 1;
  static constexpr bool joinsInNibbles = highBits > 0 && words <= 4;
  static constexpr u32 quartersPerWord = 4 / lowBits, lowWordsPerHigh = lowBits / larger(highBits, 1);

  static int lowWord(u32 quarter) { return quarter / quartersPerWord; }
  static int lowBit(u32 quarter, int half) { return half * 4 + quarter % quartersPerWord * lowBits; }
  // High bits keep the spacing of the low ones, so that one shift serves several pairs.
  static int highWord(u32 quarter) { return lowWord(quarter) / lowWordsPerHigh; }
  static int highBit(u32 quarter, int half) {
    return lowBit(quarter, half) + lowWord(quarter) % lowWordsPerHigh * highBits;
  }

  static void put(u32* packed, int index, u32 code) {
    const int quarter = index / 4 % 4, half = index / 16, byte = index % 4 * 8;
    packed[lowWord(quarter)] |= (code & lowMask) << (byte + lowBit(quarter, half));
    if constexpr (highBits > 0)
      packed[lowBits + highWord(quarter)] |= code >> lowBits << (byte + highBit(quarter, half));
  }

  template <class Word>
  static u32 bytes(Word word, u32 quarter, int half) {
    const u32 low = word(0) >> lowBit(quarter, 0) >> lowBit(0, half) & inAllBytes(lowMask);
    if constexpr (highBits == 0) return low;
    return maskInto(rotateRight(word(lowBits), highBit(quarter, half) - lowBits), inAllBytes(highMask << lowBits), low);
  }

  // Both halves of a quarter with their planes joined, from bit `at` of each nibble on. The other bits are arbitrary.
  template <class Word>
  static u32 nibbles(Word word, u32 quarter, int at) {
    return mixBits(inAllBytes(0x11 * lowMask << at), rotateRight(word(0), lowBit(quarter, 0) - at),
                   rotateRight(word(lowBits), highBit(quarter, 0) - at - lowBits));
  }

  // Codes move to the top of their bytes, and the top bit is flipped. That takes no further instruction.
  template <class Word>
  static u32 signedBytes(Word word, u32 quarter, int half, int) {
    constexpr int at = 8 - words;
    if constexpr (joinsInNibbles) {
      return maskOnto(nibbles(word, quarter, at - 4) << 4 * (1 - half), inAllBytes(u8(0xff << at)),
                      heldConstant(inAllBytes(128)));
    }
    // A shift to the left can go to the multiplier, which has less to do.
    const int places = lowBit(quarter, half) - at;
    const u32 low = maskOnto(lowBits == 4 && places <= 0 ? word(0) << -places : rotateRight(word(0), places),
                             inAllBytes(lowMask << at), heldConstant(inAllBytes(128 | isOdd << (at - 1))));
    if constexpr (highBits == 0) return low;
    return maskOnto(rotateRight(word(lowBits), highBit(quarter, half) - at - lowBits),
                    inAllBytes(highMask << (at + lowBits)), low);
  }

  static int pairBit(int quarter, int half) { return lowBit(joinsInNibbles ? 0 : quarter, half); }

  static Half2 pair(const u32* packed, int quarter, int half, int first, Half2 base) {
    const int at = pairBit(quarter, half);
    if constexpr (joinsInNibbles) {
      return maskInto(nibbles(wordsOfQuarter<Linear>(packed, quarter), quarter, 0) >> 8 * first,
                      inBothHalves(((1 << words) - 1) << at), base);
    }
    const u32 low = maskInto(packed[lowWord(quarter)] >> 8 * first, inBothHalves(lowMask << at), base);
    if constexpr (highBits == 0) return low;
    const int highAt = 8 * first + highBit(quarter, half);
    return maskInto(rotateRight(packed[lowBits + highWord(quarter)], highAt - at - lowBits),
                    inBothHalves(highMask << (at + lowBits)), low);
  }
};

// For packings that go to halves by way of bytes.
template <class Packing>
struct ByBytes {
  static constexpr float signedUnit = 1;

  static int pairBit(int, int) { return 0; }

  static Half2 pair(const u32* packed, int quarter, int half, int first, Half2 base) {
    return pickBytes(bytesOf<Packing>(packed, quarter, half), base, first ? 0x5351 : 0x5250);
  }
};

struct Bytes : ByBytes<Bytes> {
  static constexpr int words = 8, bias = 0, signedParts = 1, signedZero = 128;

  static void put(u32* packed, int index, u32 code) { packed[index / 4] |= code << index % 4 * 8; }

  template <class Word>
  static u32 bytes(Word word, u32, int half) {
    return word(4 * half);
  }

  template <class Word>
  static u32 signedBytes(Word word, u32 quarter, int half, int) {
    return bytes(word, quarter, half) ^ inAllBytes(128);
  }
};

// Floating-point values, kept as they are.
template <int bits>
struct Verbatim {
  static constexpr int words = bits;

  static void put(u32* packed, int index, u32 value) { packed[index * bits / 32] |= value << index * bits % 32; }
};
