// The integer functions.
#pragma once

#define METALSIM_INTEGER(T, Unsigned)                                                                   \
  METALSIM_UNARY(T, T, abs, x < 0 ? -x : x)                                                             \
  METALSIM_UNARY(T, T, popcount, __builtin_popcountg(Unsigned(x)))                                      \
  METALSIM_UNARY(T, T, clz, __builtin_clzg(Unsigned(x), int(8 * sizeof(T))))                            \
  METALSIM_UNARY(T, T, ctz, __builtin_ctzg(Unsigned(x), int(8 * sizeof(T))))                            \
  METALSIM_BINARY(T, T, min, y < x ? y : x)                                                             \
  METALSIM_BINARY(T, T, max, x < y ? y : x)                                                             \
  METALSIM_TERNARY(T, T, clamp, min(max(x, y), z))                                                      \
  METALSIM_TERNARY(T, bool, select, z ? y : x)                                                          \
  METALSIM_INLINE T extract_bits(T x, uint offset, uint bits) {                                         \
    if (offset + bits > 8 * sizeof(T)) __builtin_trap();                                                \
    return bits == 0 ? 0 : T(Unsigned(x) << (8 * sizeof(T) - offset - bits)) >> (8 * sizeof(T) - bits); \
  }

namespace metal {

METALSIM_INTEGER(char, uchar)
METALSIM_INTEGER(uchar, uchar)
METALSIM_INTEGER(short, ushort)
METALSIM_INTEGER(ushort, ushort)
METALSIM_INTEGER(int, uint)
METALSIM_INTEGER(uint, uint)
METALSIM_INTEGER(long, ulong)
METALSIM_INTEGER(ulong, ulong)

METALSIM_BINARY(uint, uint, mulhi, ulong(x) * y >> 32)

}  // namespace metal
