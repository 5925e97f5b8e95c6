// What the generated entry point of a kernel uses to fetch and to describe its arguments.
#pragma once

namespace metalsim {

template <class Pointee, Space Where> struct Pointing {
  typedef Pointee Value;
  static constexpr Space space = Where;
};

// A parameter type that is not listed here cannot be bound.
template <class Parameter> struct Bound;

#define METALSIM_BOUND(qualifiers, as_pointer, as_reference)                                     \
  template <class T> struct Bound<qualifiers T*> : Pointing<T, Space::as_pointer> {              \
    METALSIM_INLINE static qualifiers T* at(Address address) { return (qualifiers T*)address; }  \
  };                                                                                             \
  template <class T> struct Bound<qualifiers T&> : Pointing<T, Space::as_reference> {            \
    METALSIM_INLINE static qualifiers T& at(Address address) { return *(qualifiers T*)address; } \
  };

METALSIM_BOUND(device, device_writable, device_writable)
METALSIM_BOUND(const device, device_readable, device_readable)
METALSIM_BOUND(constant, constant_pointer, constant_reference)
METALSIM_BOUND(threadgroup, threadgroup_memory, threadgroup_memory)

template <class Parameter> METALSIM_INLINE void declare(Signatures* signatures, METALSIM_TEXT name, uint index) {
  typedef Bound<Plain<Parameter>> Binding;
  typedef metal::conditional_t<__is_void(typename Binding::Value), char, typename Binding::Value> Value;
  metalsim_declare_parameter(signatures, name, Binding::space, index, sizeof(Value), alignof(Value));
}

template <class T>
constexpr Number number_of = is_real<T>         ? Number::real
                             : __is_signed(T)   ? Number::integer
                             : __is_unsigned(T) ? Number::natural
                                                : Number::other;
template <class T, size_t N> constexpr Number number_of<T[N]> = number_of<T>;
template <class T, int N> constexpr Number number_of<metal::vec<T, N>> = number_of<T>;

#define METALSIM_DECLARE_FIELD(Struct, field)                                                              \
  metalsim::metalsim_declare_field(signatures, #field, metalsim::number_of<decltype(((Struct*)0)->field)>, \
                                   __builtin_offsetof(Struct, field), sizeof(((Struct*)0)->field))

// A position is a uint or a ushort, or a vector of 2 or 3 of them.
template <class T> struct Positioned {
  static_assert(__is_same(T, uint) || __is_same(T, ushort), "a position is made of uint or ushort");
  static constexpr int dimensions = 1;
  METALSIM_INLINE static T at(const uint* position) { return position[0]; }
};

template <class T, int N> struct Positioned<metal::vec<T, N>> {
  static_assert(N <= 3, "a position has at most 3 dimensions");
  static constexpr int dimensions = N;
  METALSIM_INLINE static metal::vec<T, N> at(const uint* position) {
    metal::vec<T, N> value;
    for (int i = 0; i < N; i++) value[i] = Positioned<T>::at(position + i);
    return value;
  }
};

}  // namespace metalsim
