// 32 low bytes of grid indices, their 3 high bits each with a shift's sign, and four 16-bit words:
// each has four 3-bit scales and a quarter of the f16 scale.
#include "piece.h"

typedef Coded<half4, 16, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint low = word(block + 4 * piece), high = u16(block + 32 + 2 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) {
    const uint own = high >> (4 * (q / 2)), entry = byte_of(low, q / 2) | ((own & 7u) << 8);
    p.code[q] = signed_codes(grid_words[2 * entry + q % 2]) + half4(half((own & 8u) != 0 ? -0.125f : 0.125f));
  }
  const uint2 both = words2(block + 48);
  const uint bits = ((both.x >> 12) & 0xfu) | ((both.x >> 24) & 0xf0u) | ((both.y >> 4) & 0xf00u) | ((both.y >> 16) & 0xf000u);
  const uint scales = (piece < 4 ? both.x : both.y) >> ((piece & 2u) * 8 + piece % 2 * 6);
  UNROLL for (uint i = 0; i < 2; i++) p.scale[i] = f16_pair(bits).x * float(1 + 2 * ((scales >> (3 * i)) & 7u));
  return p;
}
