// Half-precision floats.
#include "piece.h"

typedef Coded<half4, 32, false> Piece;

INLINE float float_value(Bytes at) { return f16(at); }
INLINE half4 float_quad(Bytes at) { return half4(*(device const packed_half4*)at); }
