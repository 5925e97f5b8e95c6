// f16 scale, 32 low bytes of grid indices, and for each piece their 3 high bits, a 3-bit scale and a shift's sign.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint low = word(block + 2 + 4 * piece), own = u16(block + 34 + 2 * piece);
  const half4 shift = half4(half(own >= 0x8000u ? -0.125f : 0.125f));
  UNROLL for (uint q = 0; q < QUADS; q++) {
    const uint entry = byte_of(low, q / 2) | (((own >> (3 * (q / 2))) & 7u) << 8);
    p.code[q] = signed_codes(grid_words[2 * entry + q % 2]) + shift;
  }
  p.scale[0] = f16(block) * float(1 + 2 * ((own >> 12) & 7u));
  return p;
}
