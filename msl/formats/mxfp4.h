// An E8M0 scale, 16 bytes of nibbles that index the levels. The levels are doubled, so the scale is halved.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint, Levels levels) {
  Piece p;
  const uint exponent = block[0];
  const uint4 bytes = words4(block + 1);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = look_up(levels, nibbles(bytes, q));
  p.scale[0] = as_type<float>(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23);
  return p;
}
