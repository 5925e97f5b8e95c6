// f16 scale, 64 grid indices, and for each piece four sets of 7 signs and a 4-bit scale.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint2 entries = words2(block + 2 + 8 * piece);
  const uint own = word(block + 66 + 4 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) {
    p.code[q] = signed_grid(byte_of(entries[q / 4], q % 4), even_signs(own >> (7 * (q / 2))) >> (4 * (q % 2)));
  }
  p.scale[0] = f16(block) * (0.5f + float(own >> 28)) * 0.5f;
  return p;
}
