// f16 scale, 32 times a 9-bit grid index with 7 signs, 16 four-bit scales.
#include "piece.h"

typedef Coded<half4, 16, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint2 own = words2(block + 2 + 8 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) {
    const uint entry = own[q / 4] >> (q % 4 / 2 * 16);
    p.code[q] = signed_grid(2 * (entry & 511u) + q % 2, even_signs(entry >> 9) >> (4 * (q % 2)));
  }
  const uint scales = block[66 + piece];
  UNROLL for (uint i = 0; i < 2; i++) p.scale[i] = f16(block) * (0.5f + float((scales >> (4 * i)) & 15u)) * 0.25f;
  return p;
}
