// f16 scale, 32 fifth bits, 16 bytes of nibbles.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint, Levels) {
  Piece p;
  const uint high = word(block + 2);
  const uint4 low = words4(block + 6);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = codes(nibbles(low, q) | (spread_bits(high >> (4 * q)) << 4), 16);
  p.scale[0] = f16(block);
  return p;
}
