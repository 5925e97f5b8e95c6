// 32 and then 16 bytes of five trits, 4 bytes of four trits, f16 scale. A piece takes 4 of the 32 bytes,
// 2 of the 16, and half of one of the last 4.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

// A byte is a fraction in base 3, and a power of 3 brings a later digit to the front. Each half of a word holds one.
INLINE uint trits(uint pair, uint power) { return (((pair * power & 0x00ff00ffu) * 3) >> 8) & 0x00030003u; }

INLINE half4 trit_codes(uint even, uint odd) { return codes(even | (odd << 8), 1); }

INLINE Piece decode(Bytes block, uint piece, Levels) {
  Piece p;
  const uint four = word(block + 4 * piece), two = u16(block + 32 + 2 * piece), last = block[48 + piece % 4];
  const uint even = four & 0x00ff00ffu, odd = (four >> 8) & 0x00ff00ffu, pair = (two | (two << 8)) & 0x00ff00ffu;
  uint power = 1;
  UNROLL for (uint q = 0; q < 5; q++, power *= 3) p.code[q] = trit_codes(trits(even, power), trits(odd, power));
  p.code[5] = trit_codes(trits(pair, 1), trits(pair, 3));
  p.code[6] = trit_codes(trits(pair, 9), trits(pair, 27));
  p.code[7] = trit_codes(trits(pair, 81), trits(last * 0x00030001u, piece < 4 ? 1u : 9u));
  p.scale[0] = f16(block + 52);
  return p;
}
