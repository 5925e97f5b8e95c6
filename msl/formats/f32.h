// Single-precision floats.
#include "piece.h"

typedef Coded<float4, 32, false> Piece;

INLINE float float_value(Bytes at) { return *(device const float*)at; }
INLINE float4 float_quad(Bytes at) { return f32_quad(at); }
