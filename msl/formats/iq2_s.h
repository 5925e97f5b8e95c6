// f16 scale, 32 low bytes of grid indices, 256 signs, their 2 high bits, 16 four-bit scales.
#include "piece.h"

typedef Coded<half4, 16, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint low = word(block + 2 + 4 * piece), signs = word(block + 34 + 4 * piece);
  const uint high = block[66 + piece], scales = block[74 + piece];
  UNROLL for (uint q = 0; q < QUADS; q++) {
    const uint entry = byte_of(low, q / 2) | (((high >> (q / 2 * 2)) & 3u) << 8);
    p.code[q] = signed_grid(2 * entry + q % 2, signs >> (4 * q));
  }
  UNROLL for (uint i = 0; i < 2; i++) p.scale[i] = f16(block) * (0.5f + float((scales >> (4 * i)) & 15u)) * 0.25f;
  return p;
}
