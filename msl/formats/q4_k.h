// The header of k_scales.h, 128 bytes of nibbles.
#include "piece.h"
#include "k_scales.h"

typedef Coded<half4, 16, true> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint4 header = words4(block), low = words4(block + 16 + 16 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) p.code[q] = raised_codes(nibbles(low, q));
  const uint2 four = k_scales(header, piece >= 4);
  const uint skipped = (piece & 2u) * 8;
  const half4 own = codes(((four.x >> skipped) & 0xffffu) | ((four.y >> skipped) << 16), 0);
  const float2 factors = f16_pair(header.x);
  UNROLL for (uint run = 0; run < 2; run++) {
    p.scale[run] = factors.x * float(own[run]);
    p.offset[run] = -factors.y * float(own[2 + run]);
  }
  return p;
}
