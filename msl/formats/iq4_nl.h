// f16 scale, 16 bytes of nibbles that index the levels.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint, Levels levels) {
  Piece p;
  const uint4 bytes = words4(block + 2);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = look_up(levels, nibbles(bytes, q));
  p.scale[0] = f16(block);
  return p;
}
