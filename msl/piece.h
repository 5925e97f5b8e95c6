// What a decoder is made of. A decoder is one file under formats/, which names its Piece and defines
//
//   Piece decode(Bytes block, uint piece, Levels levels)
//
// The host defines BLOCK_VALUES, BLOCK_BYTES, ALIGNMENT and RUN, and LEVELS or GRID if the format has a codebook.
#pragma once
#include "common.h"

// A value is code * scale + offset. Each `Group` values in a row share a scale and an offset.
// With an offset, a decoder leaves its codes raised, since what to take from them depends on their use.
template <typename Quad, uint Group, bool Offset>
struct Coded {
  enum { GROUPS = PIECE / Group, GROUP_QUADS = Group / 4, HAS_OFFSET = Offset };
  Quad code[QUADS];
  float scale[PIECE / Group];
  float offset[PIECE / Group];
};

// The widest loads that the format's alignment allows.
#if ALIGNMENT == 4
INLINE uint word(Bytes at) { return *(device const uint*)at; }
INLINE uint2 words2(Bytes at) { return uint2(*(device const packed_uint2*)at); }
INLINE uint4 words4(Bytes at) { return uint4(*(device const packed_uint4*)at); }
#else
#if ALIGNMENT == 2
INLINE uint word(Bytes at) { return as_type<uint>(ushort2(*(device const packed_ushort2*)at)); }
INLINE uint2 words2(Bytes at) { return as_type<uint2>(ushort4(*(device const packed_ushort4*)at)); }
#else
INLINE uint word(Bytes at) { return as_type<uint>(uchar4(*(device const packed_uchar4*)at)); }
INLINE uint2 words2(Bytes at) { return uint2(word(at), word(at + 4)); }
#endif
INLINE uint4 words4(Bytes at) {
  const uint2 low = words2(at), high = words2(at + 8);
  return uint4(low.x, low.y, high.x, high.y);
}
#endif

INLINE uint u16(Bytes at) { return *(device const ushort*)at; }
INLINE float f16(Bytes at) { return float(*(device const half*)at); }
INLINE float2 f16_pair(uint bits) { return float2(as_type<half2>(bits)); }

// The four bytes of a word, each RAISE too high. A byte set in the mantissa of 1024 is an exact half,
// which saves converting each from an integer.
#define RAISE 1024.0f
INLINE half4 raised_codes(uint bytes) {
  const half2 even = as_type<half2>((bytes & 0x00ff00ffu) | 0x64006400u);
  const half2 odd = as_type<half2>(((bytes >> 8) & 0x00ff00ffu) | 0x64006400u);
  return half4(even.x, odd.x, even.y, odd.y);
}

INLINE half4 codes(uint bytes, uint zero_point) { return raised_codes(bytes) - half4(half(RAISE + float(zero_point))); }

INLINE half4 signed_codes(uint bytes) { return codes(bytes ^ 0x80808080u, 128); }

// From each byte of a word, `width` bits that start at bit `first`.
INLINE uint fields(uint bytes, uint first, uint width) { return (bytes >> first) & (((1u << width) - 1) * 0x01010101u); }

// A quad of 16 bytes that hold 16 values in their low nibbles and 16 more in their high ones.
INLINE uint nibbles(uint4 bytes, uint quad) { return fields(bytes[quad % 4], 4 * (quad / 4), 4); }

// The low four bits, one in each byte.
INLINE uint spread_bits(uint bits) { return ((bits & 15u) * 0x00204081u) & 0x01010101u; }

INLINE uint byte_of(uint bytes, uint index) { return (bytes >> (8 * index)) & 255u; }

// A table of 16 levels is kept at the start of threadgroup memory, where lanes can index it apart.
// Its halves and its quarters follow.
typedef threadgroup const half* Levels;
#define LEVELS_BYTES 96

#ifdef LEVELS
constant float level_table[16] = {LEVELS};

INLINE half4 look_up(Levels levels, uint bytes) {
  return half4(levels[byte_of(bytes, 0)], levels[byte_of(bytes, 1)], levels[byte_of(bytes, 2)], levels[byte_of(bytes, 3)]);
}
#endif

// All threads of the group call this.
INLINE Levels share_levels(threadgroup uchar* shared, uint index) {
  threadgroup half* levels = (threadgroup half*)shared;
#ifdef LEVELS
  if (index < 48) levels[index] = half(level_table[index % 16] / float(1u << (index / 16)));
  threadgroup_barrier(mem_flags::mem_threadgroup);
#endif
  return levels;
}

#ifdef GRID
// Four signed bytes a word. An entry of eight values takes two words.
constant uint grid_words[] = {GRID};

// A grid word, negated where the low four bits of signs are set. These grids hold no zero, so nothing carries.
INLINE half4 signed_grid(uint index, uint signs) {
  const uint negate = spread_bits(signs);
  return signed_codes((grid_words[index] ^ (negate * 255u)) + negate);
}

// Seven stored sign bits, and an eighth that makes their parity even.
INLINE uint even_signs(uint stored) {
  const uint seven = stored & 127u;
  return seven | ((popcount(seven) & 1u) << 7);
}
#endif
