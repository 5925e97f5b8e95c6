// 16 bytes of 4-bit scale and minimum, 64 bytes of two-bit codes, f16 scale, f16 minimum.
#include "piece.h"

typedef Coded<half4, 8, true> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint2 bytes = words2(block + 16 + 8 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = raised_codes(fields(bytes[q % 2], 2 * (q / 2), 2));
  const float2 header = f16_pair(word(block + 80));
  Bytes scales = block + piece / 4 * 8 + piece % 4 / 2;
  UNROLL for (uint run = 0; run < 4; run++) {
    const uint both = scales[2 * run];
    p.scale[run] = header.x * float(both & 15u);
    p.offset[run] = -header.y * float(both >> 4);
  }
  return p;
}
