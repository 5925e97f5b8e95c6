// f16 scale, 32 signed bytes.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint, Levels) {
  Piece p;
  UNROLL for (uint q = 0; q < QUADS; q += 2) {
    const uint2 bytes = words2(block + 2 + 4 * q);
    p.code[q] = signed_codes(bytes.x);
    p.code[q + 1] = signed_codes(bytes.y);
  }
  p.scale[0] = f16(block);
  return p;
}
