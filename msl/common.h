// What every kernel needs.
#pragma once
#include <metal_stdlib>

using namespace metal;

#undef INLINE  // Apple's tensor headers leave one defined
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")

typedef device const uchar* Bytes;

// A long product is cut into several launches. Each is told where its grid starts.
struct Origin {
  uint x, y, z;
};

INLINE uint3 group_at(constant Origin& origin, uint3 position) {
  return uint3(origin.x + position.x, origin.y + position.y, origin.z + position.z);
}

INLINE uint groups_of(uint count, uint size) { return count / size + (count % size != 0 ? 1u : 0u); }

// The exponential cannot overflow in this form.
INLINE float silu(float gate) {
  const float decay = precise::exp(-abs(gate));
  return gate * (gate < 0.0f ? decay : 1.0f) / (1.0f + decay);
}

INLINE uint exponent_bits(float value) { return (as_type<uint>(value) >> 23) & 255u; }

INLINE bool is_finite(float value) { return exponent_bits(value) != 255u; }

INLINE float widen_bf16(uint bits) { return as_type<float>(bits << 16); }

// Rows may have any length, so four values in a row are aligned only as one is.
INLINE float4 f32_quad(Bytes at) { return float4(*(device const packed_float4*)at); }

INLINE float4 bf16_quad(Bytes at) {
  const ushort4 bits = ushort4(*(device const packed_ushort4*)at);
  return float4(widen_bf16(bits.x), widen_bf16(bits.y), widen_bf16(bits.z), widen_bf16(bits.w));
}

// Rows are handled in pieces of 32 values, or 8 quads.
#define PIECE 32u
#define QUADS 8u
