// The header of k_scales.h, 32 bytes of fifth bits, 128 bytes of nibbles.
#include "piece.h"
#include "k_scales.h"

typedef Coded<half4, 4, true> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint4 header = words4(block);
  const uint high = word(block + 16 + 4 * piece);
  uint low[4];
  UNROLL for (uint i = 0; i < 4; i++) low[i] = word(block + 48 + 32 * i + 4 * piece);
  const float2 factors = f16_pair(header.x);
  UNROLL for (uint q = 0; q < QUADS; q++) {
    p.code[q] = raised_codes(fields(low[q / 2], 4 * (q % 2), 4) | (fields(high, q, 1) << 4));
    const uint2 four = k_scales(header, q >= 4);
    const half4 scales = codes(four.x, 0), minimums = codes(four.y, 0);
    p.scale[q] = factors.x * float(scales[q % 4]);
    p.offset[q] = -factors.y * float(minimums[q % 4]);
  }
  return p;
}
