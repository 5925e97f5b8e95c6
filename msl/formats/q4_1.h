// f16 scale, f16 offset, 16 bytes of nibbles.
#include "piece.h"

typedef Coded<half4, 32, true> Piece;

INLINE Piece decode(Bytes block, uint, Levels) {
  Piece p;
  const float2 header = f16_pair(word(block));
  const uint4 low = words4(block + 4);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = raised_codes(nibbles(low, q));
  p.scale[0] = header.x;
  p.offset[0] = header.y;
  return p;
}
