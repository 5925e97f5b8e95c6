// f16 scale, 64 low bytes of grid indices, their ninth bits, 256 signs, 8 four-bit scales.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint2 low = words2(block + 2 + 8 * piece);
  const uint high = block[66 + piece], signs = word(block + 74 + 4 * piece), scales = block[106 + piece / 2];
  UNROLL for (uint q = 0; q < QUADS; q++) {
    p.code[q] = signed_grid(byte_of(low[q / 4], q % 4) | (((high >> q) & 1u) << 8), signs >> (4 * q));
  }
  p.scale[0] = f16(block) * float(1 + 2 * ((scales >> (piece % 2 * 4)) & 15u));
  return p;
}
