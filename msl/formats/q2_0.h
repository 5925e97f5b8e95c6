// f16 scale, 64 two-bit codes in order.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint2 bytes = words2(block + 2 + 8 * piece);
  UNROLL for (uint q = 0; q < QUADS; q++) {
    const uint four = byte_of(bytes[q / 4], q % 4), doubled = four | (four << 12);
    p.code[q] = codes(fields(doubled | (doubled << 6), 0, 2), 1);
  }
  p.scale[0] = f16(block);
  return p;
}
