// Barriers and simdgroup functions. Each suspends its thread until the others reach the same line.
#pragma once

#define METALSIM_LINE int line = __builtin_LINE()

namespace metalsim {

// Metal has no simdgroup function of bool, long or bfloat.
template <class T> struct SimdOperand {};
#define METALSIM_SIMD_OPERAND(T)                          \
  template <> struct SimdOperand<T> {                     \
    typedef T type;                                       \
  };                                                      \
  template <int N> struct SimdOperand<metal::vec<T, N>> { \
    typedef metal::vec<T, N> type;                        \
  };
METALSIM_SIMD_OPERAND(char)
METALSIM_SIMD_OPERAND(uchar)
METALSIM_SIMD_OPERAND(short)
METALSIM_SIMD_OPERAND(ushort)
METALSIM_SIMD_OPERAND(int)
METALSIM_SIMD_OPERAND(uint)
METALSIM_SIMD_OPERAND(half)
METALSIM_SIMD_OPERAND(float)

template <class T> METALSIM_INLINE T across_lanes(Simd operation, T value, uint argument, int line) {
  if constexpr (is_real<T>) {
    return as_type<float>(metalsim_simd(operation, Element::f32, as_type<uint>(float(value)), argument, line));
  } else {
    return metalsim_simd(operation, element_of<T>, value, argument, line);
  }
}

template <class T, int N>
METALSIM_INLINE metal::vec<T, N> across_lanes(Simd operation, metal::vec<T, N> value, uint argument, int line) {
  for (int i = 0; i < N; i++) value[i] = across_lanes(operation, T(value[i]), argument, line);
  return value;
}

}  // namespace metalsim

#define METALSIM_REDUCTION(name, operation)                                                                 \
  template <class T> METALSIM_INLINE typename metalsim::SimdOperand<T>::type name(T value, METALSIM_LINE) { \
    return metalsim::across_lanes(metalsim::Simd::operation, value, 0, line);                               \
  }
#define METALSIM_SHUFFLE(name, operation)                                                             \
  template <class T>                                                                                  \
  METALSIM_INLINE typename metalsim::SimdOperand<T>::type name(T value, ushort lane, METALSIM_LINE) { \
    return metalsim::across_lanes(metalsim::Simd::operation, value, lane, line);                      \
  }

namespace metal {

enum class mem_flags {
  mem_none = 0,
  mem_device = metalsim::fence_device,
  mem_threadgroup = metalsim::fence_threadgroup
};

METALSIM_INLINE constexpr mem_flags operator|(mem_flags left, mem_flags right) {
  return mem_flags(int(left) | int(right));
}

METALSIM_INLINE void threadgroup_barrier(mem_flags flags, METALSIM_LINE) {
  metalsim::metalsim_threadgroup_barrier(uint(flags), line);
}

METALSIM_INLINE void simdgroup_barrier(mem_flags flags, METALSIM_LINE) {
#ifndef METALSIM_CHECKED
  // This one orders no memory, so no correct kernel can tell that it is skipped.
  if (flags == mem_flags::mem_none) return;
#endif
  metalsim::across_lanes(metalsim::Simd::barrier, 0u, uint(flags), line);
}

METALSIM_REDUCTION(simd_sum, sum)
METALSIM_REDUCTION(simd_max, max)
METALSIM_REDUCTION(simd_min, min)
METALSIM_REDUCTION(simd_broadcast_first, first)
METALSIM_REDUCTION(simd_prefix_inclusive_sum, prefix_inclusive)
METALSIM_REDUCTION(simd_prefix_exclusive_sum, prefix_exclusive)
METALSIM_SHUFFLE(simd_broadcast, shuffle)
METALSIM_SHUFFLE(simd_shuffle, shuffle)
METALSIM_SHUFFLE(simd_shuffle_xor, shuffle_xor)
METALSIM_SHUFFLE(simd_shuffle_up, shuffle_up)
METALSIM_SHUFFLE(simd_shuffle_down, shuffle_down)

METALSIM_INLINE uint simd_and(uint value, METALSIM_LINE) {
  return metalsim::across_lanes(metalsim::Simd::bit_and, value, 0, line);
}
METALSIM_INLINE uint simd_or(uint value, METALSIM_LINE) {
  return metalsim::across_lanes(metalsim::Simd::bit_or, value, 0, line);
}
METALSIM_INLINE bool simd_all(bool value, METALSIM_LINE) { return simd_and(value, line); }
METALSIM_INLINE bool simd_any(bool value, METALSIM_LINE) { return simd_or(value, line); }

}  // namespace metal
