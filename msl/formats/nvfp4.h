// Four UE4M3 scales, and for each 8 bytes of nibbles that index the levels. The levels are doubled.
#include "piece.h"

typedef Coded<half4, 16, false> Piece;

INLINE float halved_ue4m3(uint bits) {
  const uint magnitude = bits & 127u;
  if (bits == 127) return 0.0f;
  return magnitude < 8 ? float(magnitude) / 1024.0f : as_type<float>((magnitude << 20) + (119u << 23));
}

INLINE Piece decode(Bytes block, uint piece, Levels levels) {
  Piece p;
  const uint scales = u16(block + 2 * piece);
  const uint4 bytes = words4(block + 4 + 16 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = look_up(levels, fields(bytes[q / 4 * 2 + q % 2], q % 4 / 2 * 4, 4));
  UNROLL for (uint i = 0; i < 2; i++) p.scale[i] = halved_ue4m3(byte_of(scales, i));
  return p;
}
