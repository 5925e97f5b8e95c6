// 32 bytes of third bits, 64 bytes of two-bit codes, 16 six-bit scales in 12 bytes, f16 scale.
#include "piece.h"

typedef Coded<half4, 4, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint high = word(block + 4 * piece);
  const uint2 low = uint2(word(block + 32 + 4 * piece), word(block + 64 + 4 * piece));
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = codes(fields(low[q / 4], 2 * (q % 4), 2) | (fields(high, q, 1) << 2), 4);
  // The first four pieces use the even scales, and the others the odd ones.
  const uint odd = piece / 4 * 8;
  const uint2 scales_low = words2(block + 96);
  const uint scales_high = word(block + 104);
  const float scale = f16(block + 108);
  UNROLL for (uint i = 0; i < 4; i++) {
    const uint four = fields(scales_low[i % 2], 4 * (i / 2), 4) | (fields(scales_high, 2 * i, 2) << 4);
    const half4 scales = codes(four >> odd, 32);
    p.scale[2 * i] = scale * float(scales.x);
    p.scale[2 * i + 1] = scale * float(scales.z);
  }
  return p;
}
