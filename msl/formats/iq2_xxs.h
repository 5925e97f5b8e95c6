// f16 scale, and for each piece four grid indices, four sets of 7 signs and a 4-bit scale.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint2 own = words2(block + 2 + 8 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) {
    p.code[q] = signed_grid(2 * byte_of(own.x, q / 2) + q % 2, even_signs(own.y >> (7 * (q / 2))) >> (4 * (q % 2)));
  }
  p.scale[0] = f16(block) * (0.5f + float(own.y >> 28)) * 0.25f;
  return p;
}
