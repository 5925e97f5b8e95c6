// Vectors are structs around clang's own, because OpenCL has neither Metal's constructors nor its conversions.
#pragma once

namespace metal {
template <class T, int N> struct vec;
// The last argument lets a packed vector find the operators of its unpacked twin.
template <class T, int N, class Unpacked = vec<T, N>> struct packed_vec;
}  // namespace metal

namespace metalsim {

template <class T> struct Stored {
  typedef T type;
};
template <> struct Stored<bool> {
  typedef uchar type;
};
template <> struct Stored<bfloat> {
  typedef ushort type;
};

template <class T> METALSIM_INLINE constexpr typename Stored<T>::type stored(T value) { return value; }
METALSIM_INLINE ushort stored(bfloat value) { return value.metalsim_bits; }

template <class T, int N> using Native = typename Stored<T>::type __attribute__((ext_vector_type(N)));

struct FromNative {};

}  // namespace metalsim

#define METALSIM_COMPONENT(name, index)            \
  METALSIM_INLINE T get_##name() const {           \
    static_assert(index < N, "no such component"); \
    return (*this)[index];                         \
  }                                                \
  METALSIM_INLINE T put_##name(T value) {          \
    static_assert(index < N, "no such component"); \
    return (*this)[index] = value;                 \
  }                                                \
  __declspec(property(get = get_##name, put = put_##name)) T name;

#define METALSIM_COMPONENTS                                                                      \
  METALSIM_COMPONENT(x, 0)                                                                       \
  METALSIM_COMPONENT(y, 1)                                                                       \
  METALSIM_COMPONENT(z, 2)                                                                       \
  METALSIM_COMPONENT(w, 3)                                                                       \
  METALSIM_INLINE T& operator[](int index) { return ((T*)this)[metalsim::component<N>(index)]; } \
  METALSIM_INLINE T operator[](int index) const { return ((const T*)this)[metalsim::component<N>(index)]; }

#define METALSIM_SWIZZLE(name)                                                                                       \
  METALSIM_INLINE vec<T, sizeof(#name) - 1> get_##name() const {                                                     \
    return {metalsim::FromNative(), metalsim_native.name};                                                           \
  }                                                                                                                  \
  METALSIM_INLINE void put_##name(vec<T, sizeof(#name) - 1> value) { metalsim_native.name = value.metalsim_native; } \
  __declspec(property(get = get_##name, put = put_##name)) vec<T, sizeof(#name) - 1> name;

#define METALSIM_ARITHMETIC(op)                                                           \
  METALSIM_INLINE friend constexpr vec operator op(vec left, vec right) {                 \
    static_assert(!__is_same(T, bfloat), "arithmetic on bfloat vectors is not modelled"); \
    return {metalsim::FromNative(), left.metalsim_native op right.metalsim_native};       \
  }                                                                                       \
  METALSIM_INLINE vec& operator op##=(vec right) { return *this = *this op right; }

#define METALSIM_COMPARISON(op)                                                                                    \
  METALSIM_INLINE friend vec<bool, N> operator op(vec left, vec right) {                                           \
    static_assert(!__is_same(T, bfloat), "comparing bfloat vectors is not modelled");                              \
    return {metalsim::FromNative(),                                                                                \
            __builtin_convertvector(-(left.metalsim_native op right.metalsim_native), metalsim::Native<bool, N>)}; \
  }

namespace metalsim {

// UBSan reports an index past the last component.
template <int N> METALSIM_INLINE int component(int index) {
#ifdef METALSIM_CHECKED
  char components[N];
  components[index] = 0;
#endif
  return index;
}

}  // namespace metalsim

namespace metal {

template <class T, int N> struct vec final {
  static_assert(N >= 2 && N <= 4, "a vector has 2, 3 or 4 components");
  metalsim::Native<T, N> metalsim_native;

  vec() = default;
  METALSIM_INLINE constexpr vec(metalsim::FromNative, metalsim::Native<T, N> value) : metalsim_native(value) {}
  METALSIM_INLINE constexpr vec(T all) : metalsim_native(metalsim::stored(all)) {}
  METALSIM_INLINE constexpr vec(T x, T y) : metalsim_native{metalsim::stored(x), metalsim::stored(y)} {
    has_components<2>();
  }
  METALSIM_INLINE constexpr vec(T x, T y, T z)
      : metalsim_native{metalsim::stored(x), metalsim::stored(y), metalsim::stored(z)} {
    has_components<3>();
  }
  METALSIM_INLINE constexpr vec(T x, T y, T z, T w)
      : metalsim_native{metalsim::stored(x), metalsim::stored(y), metalsim::stored(z), metalsim::stored(w)} {
    has_components<4>();
  }
  template <int A, int B> METALSIM_INLINE vec(vec<T, A> head, vec<T, B> tail) : vec(head.x, head.y, tail.x, tail.y) {
    has_components<A + B>();
  }
  template <int A> METALSIM_INLINE vec(vec<T, A> head, T z, T w) : vec(head.x, head.y, z, w) {
    has_components<A + 2>();
  }
  template <int A> METALSIM_INLINE vec(vec<T, A> head, T last) {
    has_components<A + 1>();
    for (int i = 0; i < A; i++) (*this)[i] = head[i];
    (*this)[A] = last;
  }

  template <class U> METALSIM_INLINE explicit vec(packed_vec<U, N> other) : vec(other.metalsim_unpacked()) {}
  template <class U> METALSIM_INLINE explicit vec(vec<U, N> other) {
    if constexpr (__is_same(T, bool) || __is_same(T, bfloat) || __is_same(U, bfloat)) {
      for (int i = 0; i < N; i++) (*this)[i] = T(other[i]);
    } else {
      metalsim_native = __builtin_convertvector(other.metalsim_native, metalsim::Native<T, N>);
    }
  }

#ifdef METALSIM_CHECKED
  // UBSan checks the alignment of a store only through an assignment that is written out.
  vec(const vec&) = default;
  METALSIM_INLINE constexpr vec& operator=(const vec& other) {
    metalsim_native = other.metalsim_native;
    return *this;
  }
#endif

  METALSIM_COMPONENTS
  METALSIM_SWIZZLE(xx)
  METALSIM_SWIZZLE(xy)
  METALSIM_SWIZZLE(xz)
  METALSIM_SWIZZLE(xw)
  METALSIM_SWIZZLE(yx)
  METALSIM_SWIZZLE(yy)
  METALSIM_SWIZZLE(yz)
  METALSIM_SWIZZLE(yw)
  METALSIM_SWIZZLE(zz)
  METALSIM_SWIZZLE(zw)
  METALSIM_SWIZZLE(wz)
  METALSIM_SWIZZLE(ww)
  METALSIM_SWIZZLE(xyz)
  METALSIM_SWIZZLE(xyzw)
  METALSIM_SWIZZLE(xzyw)
  METALSIM_SWIZZLE(wzyx)
  METALSIM_SWIZZLE(xxyy)
  METALSIM_SWIZZLE(zzww)
  METALSIM_SWIZZLE(xyxy)
  METALSIM_SWIZZLE(zwzw)

  METALSIM_ARITHMETIC(+)
  METALSIM_ARITHMETIC(-)
  METALSIM_ARITHMETIC(*)
  METALSIM_ARITHMETIC(/)
  METALSIM_ARITHMETIC(%)
  METALSIM_ARITHMETIC(&)
  METALSIM_ARITHMETIC(|)
  METALSIM_ARITHMETIC(^)
  METALSIM_ARITHMETIC(<<)
  METALSIM_ARITHMETIC(>>)
  METALSIM_COMPARISON(==)
  METALSIM_COMPARISON(!=)
  METALSIM_COMPARISON(<)
  METALSIM_COMPARISON(<=)
  METALSIM_COMPARISON(>)
  METALSIM_COMPARISON(>=)
  METALSIM_COMPARISON(&&)
  METALSIM_COMPARISON(||)
  METALSIM_INLINE friend vec operator-(vec value) { return {metalsim::FromNative(), -value.metalsim_native}; }
  METALSIM_INLINE friend vec operator~(vec value) { return {metalsim::FromNative(), ~value.metalsim_native}; }
  METALSIM_INLINE friend vec<bool, N> operator!(vec value) { return value == vec(T(0)); }

 private:
  template <int Given> METALSIM_INLINE static constexpr void has_components() {
    static_assert(Given == N, "wrong number of components");
  }
};

template <class T, int N, class Unpacked> struct packed_vec final {
  T components[N];

  packed_vec() = default;
  METALSIM_INLINE packed_vec(Unpacked value) { __builtin_memcpy(components, &value, sizeof(components)); }
  template <class... Rest> METALSIM_INLINE packed_vec(T x, Rest... rest) : packed_vec(Unpacked(x, rest...)) {}

  METALSIM_INLINE Unpacked metalsim_unpacked() const {
    Unpacked value;
    __builtin_memcpy(&value, components, sizeof(components));
    return value;
  }
  METALSIM_INLINE operator Unpacked() const { return metalsim_unpacked(); }
  METALSIM_COMPONENTS
};

template <class T, int Columns, int Rows> struct matrix {
  vec<T, Rows> columns[Columns];

  matrix() = default;
  METALSIM_INLINE explicit matrix(T diagonal) : columns{} {
    for (int i = 0; i < Columns && i < Rows; i++) columns[i][i] = diagonal;
  }
  template <class U> METALSIM_INLINE explicit matrix(matrix<U, Columns, Rows> other) {
    for (int i = 0; i < Columns; i++) columns[i] = vec<T, Rows>(other[i]);
  }
  METALSIM_INLINE vec<T, Rows>& operator[](int column) { return columns[column]; }
  METALSIM_INLINE const vec<T, Rows>& operator[](int column) const { return columns[column]; }
};

typedef matrix<float, 2, 4> float2x4;
typedef matrix<float, 4, 4> float4x4;
typedef matrix<half, 2, 4> half2x4;
typedef matrix<half, 4, 4> half4x4;

}  // namespace metal

#define METALSIM_VECTOR(T, N)    \
  typedef metal::vec<T, N> T##N; \
  typedef metal::packed_vec<T, N> packed_##T##N;
#define METALSIM_VECTORS(T) \
  METALSIM_VECTOR(T, 2)     \
  METALSIM_VECTOR(T, 3)     \
  METALSIM_VECTOR(T, 4)

METALSIM_VECTORS(bool)
METALSIM_VECTORS(char)
METALSIM_VECTORS(uchar)
METALSIM_VECTORS(short)
METALSIM_VECTORS(ushort)
METALSIM_VECTORS(int)
METALSIM_VECTORS(uint)
METALSIM_VECTORS(long)
METALSIM_VECTORS(ulong)
METALSIM_VECTORS(half)
METALSIM_VECTORS(bfloat)
METALSIM_VECTORS(float)

// Defines a function of a vector of 2, 3 or 4 as that function of each component i.
#define METALSIM_EACH(Result, N, signature, call)                   \
  METALSIM_INLINE Result##N signature {                             \
    Result##N result;                                               \
    _Pragma("unroll") for (int i = 0; i < N; i++) result[i] = call; \
    return result;                                                  \
  }
#define METALSIM_WIDTHS(define, ...) define(2, __VA_ARGS__) define(3, __VA_ARGS__) define(4, __VA_ARGS__)
#define METALSIM_EACH1(N, Result, T, name) METALSIM_EACH(Result, N, name(T##N x), name(x[i]))
#define METALSIM_EACH2(N, T, U, name) METALSIM_EACH(T, N, name(T##N x, U##N y), name(x[i], y[i]))
#define METALSIM_EACH3(N, T, U, name) METALSIM_EACH(T, N, name(T##N x, T##N y, U##N z), name(x[i], y[i], z[i]))

// Each defines a function of x, y and z, for a scalar type and its vectors.
#define METALSIM_UNARY(Result, T, name, value)       \
  METALSIM_INLINE Result name(T x) { return value; } \
  METALSIM_WIDTHS(METALSIM_EACH1, Result, T, name)
#define METALSIM_BINARY(T, U, name, value)           \
  METALSIM_INLINE T name(T x, U y) { return value; } \
  METALSIM_WIDTHS(METALSIM_EACH2, T, U, name)
#define METALSIM_TERNARY(T, U, name, value)               \
  METALSIM_INLINE T name(T x, T y, U z) { return value; } \
  METALSIM_WIDTHS(METALSIM_EACH3, T, U, name)
