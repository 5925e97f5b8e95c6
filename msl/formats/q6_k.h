// 128 bytes of nibbles, 64 bytes of two high bits, 16 signed scales, f16 scale.
#include "piece.h"

typedef Coded<half4, 8, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  Bytes first = block + piece / 4 * 64 + piece % 4 * 8;
  const uint2 near = words2(first), far = words2(first + 32), high = words2(block + 128 + 8 * piece);
  const uint4 low = uint4(near.x, near.y, far.x, far.y);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = codes(nibbles(low, q) | (fields(high[q % 2], 2 * (q / 2), 2) << 4), 32);
  device const char* scales = (device const char*)block + 192 + piece / 4 * 8 + piece % 4 / 2;
  const float scale = f16(block + 208);
  UNROLL for (uint run = 0; run < 4; run++) p.scale[run] = scale * float(scales[2 * run]);
  return p;
}
