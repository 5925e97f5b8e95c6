// F32, F16 and BF16 values in memory, and the walks that find them in broadcast tensors.
// The parameter value gives the type of the op. Other operands may have a type that is known only at run time.
#pragma once
#include "common.h"

#define F32_VALUES 0u
#define F16_VALUES 1u
#define BF16_VALUES 2u

#if defined(VALUE_F16)
#define OP_VALUES F16_VALUES
#elif defined(VALUE_BF16)
#define OP_VALUES BF16_VALUES
#else
#define OP_VALUES F32_VALUES
#endif

INLINE float value_at(Bytes values, uint type, ulong index) {
  if (type == F16_VALUES) return float(((device const half*)values)[index]);
  if (type == BF16_VALUES) return widen_bf16(((device const ushort*)values)[index]);
  return ((device const float*)values)[index];
}

// Returns four values that lie stride apart, with zeros for those past count.
INLINE float4 quad_at(Bytes values, uint type, ulong index, ulong stride, uint count) {
  if (stride == 1 && count >= 4) {
    if (type == F16_VALUES) return float4(half4(*(device const packed_half4*)(values + 2 * index)));
    if (type == BF16_VALUES) return bf16_quad(values + 2 * index);
    return f32_quad(values + 4 * index);
  }
  float4 quad = float4(0.0f);
  UNROLL for (uint i = 0; i < 4; i++) {
    if (i < count) quad[i] = value_at(values, type, index + i * stride);
  }
  return quad;
}

INLINE uint narrow_bf16(float value) {
  const uint bits = as_type<uint>(value);
  if ((bits & 0x7fffffffu) > 0x7f800000u) return 0x7fc0u;
  return (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
}

// Returns a value as it would be after storing it.
INLINE float rounded(float value) {
  if (OP_VALUES == F16_VALUES) return float(half(value));
  if (OP_VALUES == BF16_VALUES) return widen_bf16(narrow_bf16(value));
  return value;
}

INLINE void store_value(device uchar* values, ulong index, float value) {
  if (OP_VALUES == F16_VALUES) {
    ((device half*)values)[index] = half(value);
  } else if (OP_VALUES == BF16_VALUES) {
    ((device ushort*)values)[index] = ushort(narrow_bf16(value));
  } else {
    ((device float*)values)[index] = value;
  }
}

INLINE void store_quad(device uchar* values, ulong index, uint count, float4 quad) {
  if (count >= 4 && OP_VALUES == F32_VALUES) {
    *(device packed_float4*)(values + 4 * index) = packed_float4(quad);
  } else if (count >= 4 && OP_VALUES == F16_VALUES) {
    *(device packed_half4*)(values + 2 * index) = packed_half4(half4(quad));
  } else {
    UNROLL for (uint i = 0; i < 4; i++) {
      if (i < count) store_value(values, index + i, quad[i]);
    }
  }
}

INLINE uint remaining(uint count, uint first) { return count - min(count, first); }

struct Walk {
  ulong strides[7];
  uint extents[7];
  uint axes;
};

INLINE ulong walk_offset(constant Walk& walk, uint index) {
  ulong offset = 0;
  for (uint axis = 0; axis + 1 < walk.axes; axis++) {
    offset += ulong(index % walk.extents[axis]) * walk.strides[axis];
    index /= walk.extents[axis];
  }
  return offset + ulong(index) * walk.strides[walk.axes - 1];
}
