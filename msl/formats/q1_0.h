// f16 scale, 128 sign bits.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint bits = word(block + 2 + 4 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = codes(2 * spread_bits(bits >> (4 * q)), 1);
  p.scale[0] = f16(block);
  return p;
}
