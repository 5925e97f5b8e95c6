// f16 scale, 16 bytes of nibbles.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint, Levels) {
  Piece p;
  const uint4 low = words4(block + 2);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = codes(nibbles(low, q), 8);
  p.scale[0] = f16(block);
  return p;
}
