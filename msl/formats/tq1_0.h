// 32 and then 16 bytes of five trits, 4 bytes of four trits, f16 scale. Five do not fill a piece, so two pieces
// share each of the 16 bytes, and four share the last 4.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

// A byte is a fraction in base 3. Multiplying by a power of 3 brings a later digit to the front.
INLINE half4 trits(uint bytes, uint power) {
  const uint even = ((bytes & 0x00ff00ffu) * power & 0x00ff00ffu) * 3;
  const uint odd = (((bytes >> 8) & 0x00ff00ffu) * power & 0x00ff00ffu) * 3;
  return codes(((even >> 8) & 0x00030003u) | (odd & 0x03000300u), 1);
}

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint powers = 0x1b090301u, late = piece / 4;
  const uint first = word(block + 4 * piece), second = word(block + 32 + piece % 4 * 4);
  UNROLL for (uint q = 0; q < 4; q++) p.code[q] = trits(first, byte_of(powers, q));
  p.code[4] = trits(first, 81);
  p.code[5] = trits(second, byte_of(powers, late));
  p.code[6] = trits(second, byte_of(powers, 2 + late));
  p.code[7] = trits(late == 0 ? second : word(block + 48), late == 0 ? 81u : byte_of(powers, piece % 4));
  p.scale[0] = f16(block + 52);
  return p;
}
