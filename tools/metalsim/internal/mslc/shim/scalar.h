// Scalar types, type traits and as_type.
#pragma once

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef signed char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;
typedef ulong size_t;
typedef long ptrdiff_t;
typedef ulong uintptr_t;

namespace metalsim {

template <class T> struct Unqualified {
  typedef T type;
};
template <class T> struct Unqualified<const T> : Unqualified<T> {};
template <class T> struct Unqualified<thread T> : Unqualified<T> {};
template <class T> struct Unqualified<const thread T> : Unqualified<T> {};
template <class T> using Plain = typename Unqualified<T>::type;

}  // namespace metalsim

namespace metal {

template <bool Condition, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> {
  typedef T type;
};
template <bool Condition, class T = void> using enable_if_t = typename enable_if<Condition, T>::type;

template <bool Condition, class T, class F> struct conditional {
  typedef T type;
};
template <class T, class F> struct conditional<false, T, F> {
  typedef F type;
};
template <bool Condition, class T, class F> using conditional_t = typename conditional<Condition, T, F>::type;

template <class A, class B> struct is_same {
  static constexpr bool value = __is_same(metalsim::Plain<A>, metalsim::Plain<B>);
};
template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;

}  // namespace metal

template <class To, class From> METALSIM_INLINE To as_type(From value) {
  static_assert(sizeof(To) == sizeof(From), "as_type needs types of one size");
  static_assert(!__is_class(To) || __is_final(To), "as_type makes only scalars and vectors");
  static_assert(!__is_class(From) || __is_final(From), "as_type takes only scalars and vectors");
  To result;
  __builtin_memcpy(&result, &value, sizeof(To));
  return result;
}

// bfloat widens to float implicitly. Every other conversion is explicit.
struct bfloat final {
  ushort metalsim_bits;

  bfloat() = default;
  METALSIM_INLINE explicit bfloat(float value) {
    uint bits = __builtin_bit_cast(uint, value);
    metalsim_bits = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  METALSIM_INLINE operator float() const { return __builtin_bit_cast(float, uint(metalsim_bits) << 16); }
};

namespace metalsim {

template <class T> constexpr bool is_real = __is_same(T, float) || __is_same(T, half) || __is_same(T, bfloat);

template <class T>
constexpr Element element_of = __is_same(T, float)    ? Element::f32
                               : __is_same(T, half)   ? Element::f16
                               : __is_same(T, bfloat) ? Element::bf16
                               : __is_signed(T)       ? Element::i32
                                                      : Element::u32;

}  // namespace metalsim
