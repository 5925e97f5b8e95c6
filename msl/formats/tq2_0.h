// 64 bytes of two-bit codes, f16 scale.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint2 bytes = words2(block + 8 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = codes(fields(bytes[q % 2], 2 * (q / 2), 2), 1);
  p.scale[0] = f16(block + 64);
  return p;
}
