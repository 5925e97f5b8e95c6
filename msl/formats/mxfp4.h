// An E8M0 scale, 16 bytes of nibbles that index the levels. The levels are doubled, so the scale is halved.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint, Levels levels) {
  Piece p;
  // The two least scales are subnormal, which the GPU reads as 0. For them the levels shrink instead.
  const uint stored = block[0], exponent = max(stored, 2u);
  const Levels own = levels + 16 * (exponent - stored);
  const uint4 bytes = words4(block + 1);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = look_up(own, nibbles(bytes, q));
  p.scale[0] = as_type<float>((exponent - 1) << 23);
  return p;
}
