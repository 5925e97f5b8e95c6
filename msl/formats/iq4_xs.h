// f16 scale, eight 6-bit scales as 2 high and 4 low bits, 128 bytes of nibbles that index the levels.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels levels) {
  Piece p;
  const uint2 header = words2(block);
  const uint4 bytes = words4(block + 8 + 16 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = look_up(levels, nibbles(bytes, q));
  const uint own = ((header.y >> (4 * piece)) & 15u) | (((header.x >> (16 + 2 * piece)) & 3u) << 4);
  p.scale[0] = f16_pair(header.x).x * float(int(own) - 32);
  return p;
}
