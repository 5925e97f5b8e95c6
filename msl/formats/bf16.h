// The upper halves of single-precision floats.
#include "piece.h"

typedef Coded<float4, 32, false> Piece;

INLINE float float_value(Bytes at) { return widen_bf16(u16(at)); }
INLINE float4 float_quad(Bytes at) { return bf16_quad(at); }
