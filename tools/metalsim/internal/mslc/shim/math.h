// The math, common, relational and geometric functions, for float and half.
#pragma once

#define METALSIM_LIBM(T, name) METALSIM_UNARY(T, T, name, __builtin_##name##f(x))

#define METALSIM_TRANSCENDENTAL(T, hyperbolic_tangent)   \
  METALSIM_LIBM(T, exp)                                  \
  METALSIM_LIBM(T, exp2)                                 \
  METALSIM_LIBM(T, log)                                  \
  METALSIM_LIBM(T, log2)                                 \
  METALSIM_LIBM(T, sqrt)                                 \
  METALSIM_LIBM(T, sin)                                  \
  METALSIM_LIBM(T, cos)                                  \
  METALSIM_UNARY(T, T, rsqrt, 1.0f / __builtin_sqrtf(x)) \
  METALSIM_UNARY(T, T, tanh, hyperbolic_tangent(x))      \
  METALSIM_BINARY(T, T, pow, __builtin_powf(x, y))       \
  METALSIM_BINARY(T, T, divide, x / y)

#define METALSIM_FMA(N, T)                                                                       \
  METALSIM_INLINE T##N fma(T##N x, T##N y, T##N z) {                                             \
    return {metalsim::FromNative(),                                                              \
            __builtin_elementwise_fma(x.metalsim_native, y.metalsim_native, z.metalsim_native)}; \
  }
#define METALSIM_DOT(N, T)                                            \
  METALSIM_INLINE T dot(T##N x, T##N y) {                             \
    auto products = x.metalsim_native * y.metalsim_native;            \
    T sum = products[0];                                              \
    _Pragma("unroll") for (int i = 1; i < N; i++) sum += products[i]; \
    return sum;                                                       \
  }

#define METALSIM_REAL(T)                                                                        \
  METALSIM_LIBM(T, fabs)                                                                        \
  METALSIM_LIBM(T, floor)                                                                       \
  METALSIM_LIBM(T, ceil)                                                                        \
  METALSIM_LIBM(T, trunc)                                                                       \
  METALSIM_LIBM(T, rint)                                                                        \
  METALSIM_LIBM(T, round)                                                                       \
  METALSIM_UNARY(T, T, abs, fabs(x))                                                            \
  METALSIM_UNARY(T, T, sign, x > 0 ? 1.0f : x < 0 ? -1.0f : x == 0 ? float(x) : 0.0f)           \
  METALSIM_UNARY(int, T, ilogb, __builtin_ilogbf(x))                                            \
  METALSIM_UNARY(bool, T, isnan, __builtin_isnan(float(x)))                                     \
  METALSIM_UNARY(bool, T, isinf, __builtin_isinf(float(x)))                                     \
  METALSIM_UNARY(bool, T, isfinite, __builtin_isfinite(float(x)))                               \
  METALSIM_UNARY(bool, T, signbit, __builtin_signbitf(x))                                       \
  METALSIM_BINARY(T, T, fmax, __builtin_fmaxf(x, y))                                            \
  METALSIM_BINARY(T, T, fmin, __builtin_fminf(x, y))                                            \
  METALSIM_BINARY(T, T, max, fmax(x, y))                                                        \
  METALSIM_BINARY(T, T, min, fmin(x, y))                                                        \
  METALSIM_BINARY(T, T, fmod, __builtin_fmodf(x, y))                                            \
  METALSIM_BINARY(T, T, copysign, __builtin_copysignf(x, y))                                    \
  METALSIM_BINARY(T, int, ldexp, __builtin_ldexpf(x, y))                                        \
  METALSIM_TERNARY(T, T, clamp, fmin(fmax(x, y), z))                                            \
  METALSIM_TERNARY(T, T, mix, x + (y - x) * z)                                                  \
  METALSIM_TERNARY(T, bool, select, z ? y : x)                                                  \
  METALSIM_INLINE T fma(T x, T y, T z) { return __builtin_elementwise_fma(x, y, z); }           \
  METALSIM_INLINE T frexp(T x, thread int& exponent) { return __builtin_frexpf(x, &exponent); } \
  METALSIM_WIDTHS(METALSIM_FMA, T)                                                              \
  METALSIM_WIDTHS(METALSIM_DOT, T)

#define METALSIM_ANY_ALL(N, T)                                                        \
  METALSIM_INLINE bool any(T##N x) { return __builtin_reduce_or(x.metalsim_native); } \
  METALSIM_INLINE bool all(T##N x) { return __builtin_reduce_and(x.metalsim_native); }

namespace metalsim {

// Apple's fast tanh is a quotient of exponentials, so it is NaN where they overflow.
METALSIM_INLINE float fast_tanh(float x) {
  float growth = __builtin_expf(2 * x);
  return (growth - 1) / (growth + 1);
}

}  // namespace metalsim

namespace metal {

METALSIM_REAL(float)
METALSIM_REAL(half)
METALSIM_WIDTHS(METALSIM_ANY_ALL, bool)

METALSIM_TRANSCENDENTAL(half, __builtin_tanhf)
#ifdef METALSIM_FAST_FUNCTIONS
METALSIM_TRANSCENDENTAL(float, metalsim::fast_tanh)
#else
METALSIM_TRANSCENDENTAL(float, __builtin_tanhf)
#endif

}  // namespace metal

namespace metal::precise {
METALSIM_TRANSCENDENTAL(float, __builtin_tanhf)
}
namespace metal::fast {
METALSIM_TRANSCENDENTAL(float, metalsim::fast_tanh)
}
