// f16 scale, f16 offset, 32 fifth bits, 16 bytes of nibbles.
#include "piece.h"

typedef Coded<half4, 32, true> Piece;

INLINE Piece decode(Bytes block, uint, Levels) {
  Piece p;
  const uint2 header = words2(block);
  const uint4 low = words4(block + 8);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = raised_codes(nibbles(low, q) | (spread_bits(header.y >> (4 * q)) << 4));
  p.scale[0] = f16_pair(header.x).x;
  p.offset[0] = f16_pair(header.x).y;
  return p;
}
