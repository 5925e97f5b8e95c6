// How the 32 codes of a group are packed into words.
//
// Codes come out four at a time. Quad (quarter, half) is the values from 16*half + 4*quarter on.
//
//   put     packs one code
//   bytes   a quad as unsigned bytes, each `bias` too high. `word(plane)` gives the quarter's word of the plane
//           that starts at that word, and `quarter` need not be a constant
//   pair    values `first` and `first`+2 of a quad, minus `zero`, as exact halves
#pragma once
#include "basics.cuh"

constexpr u32 inBothHalves(u32 bits) { return bits * 0x10001; }
constexpr u32 inAllBytes(u32 bits) { return bits * 0x01010101; }

inline u32 rotateRight(u32 bits, int places) { return __funnelshift_r(bits, bits, places); }

// A group's words are cut into planes of 4, 2 or 1, which its four quarters share evenly.
constexpr int planeWidth(int words, int plane) { return words - plane >= 4 ? 4 : words - plane >= 2 ? 2 : 1; }

template <class Packing>
inline u32 bytesOf(const u32* packed, int quarter, int half) {
  return Packing::bytes([&](int plane) { return packed[plane + quarter * planeWidth(Packing::words, plane) / 4]; },
                        quarter, half);
}

// A byte in the mantissa of the half 1024 reads as 1024 + byte, so no conversion is needed.
inline Half2 pairOfBytes(u32 bytes, int first, u32 zero) {
  constexpr u32 base = inBothHalves(0x6400);
  return subtract(pickBytes(bytes, base, first ? 0x5351 : 0x5250), base + inBothHalves(zero));
}

// Unsigned integers of 1, 2 or 4 bits, and an optional plane of high bits. A quad takes the same bits of four bytes.
template <int lowBits, int highBits = 0>
struct Linear {
  static constexpr int words = lowBits + highBits, bias = 0, largest = (1 << words) - 1;
  static constexpr u32 lowMask = (1 << lowBits) - 1, highMask = (1 << highBits) - 1;
  static constexpr u32 quartersPerWord = 4 / lowBits, lowWordsPerHigh = lowBits / larger(highBits, 1);

  static int lowWord(u32 quarter) { return quarter / quartersPerWord; }
  static int lowBit(u32 quarter, int half) { return (quarter % quartersPerWord * 2 + half) * lowBits; }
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
    const u32 low = word(0) >> lowBit(quarter, half) & inAllBytes(lowMask);
    if constexpr (highBits == 0) return low;
    return maskInto(rotateRight(word(lowBits), highBit(quarter, half) - lowBits), inAllBytes(highMask << lowBits), low);
  }

  // Codes stay at their bit of the mantissa, under an exponent that makes that bit worth 1.
  static Half2 pair(const u32* packed, int quarter, int half, int first, u32 zero) {
    const int at = lowBit(quarter, half);
    const u32 base = inBothHalves((25 - at) << 10);
    u32 biased = maskInto(packed[lowWord(quarter)] >> 8 * first, inBothHalves(lowMask << at), base);
    if constexpr (highBits > 0) {
      const u32 high =
          rotateRight(packed[lowBits + highWord(quarter)], 8 * first + highBit(quarter, half) - at - lowBits);
      biased = maskInto(high, inBothHalves(highMask << (at + lowBits)), biased);
    }
    return subtract(biased, base + zero * inBothHalves(1 << at));
  }
};

// For packings that go to halves by way of bytes.
template <class Packing>
struct ByBytes {
  static Half2 pair(const u32* packed, int quarter, int half, int first, u32 zero) {
    return pairOfBytes(bytesOf<Packing>(packed, quarter, half), first, zero + Packing::bias);
  }
};

struct Bytes : ByBytes<Bytes> {
  static constexpr int words = 8, bias = 0;

  static void put(u32* packed, int index, u32 code) { packed[index / 4] |= code << index % 4 * 8; }

  template <class Word>
  static u32 bytes(Word word, u32, int half) {
    return word(4 * half);
  }
};

// Floating-point values, kept as they are.
template <int bits>
struct Verbatim {
  static constexpr int words = bits;

  static void put(u32* packed, int index, u32 value) { packed[index * bits / 32] |= value << index * bits % 32; }
};
