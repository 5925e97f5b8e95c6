// simdgroup_matrix. Metal leaves open which lane holds which element, so here lane 0 holds them all and
// the other lanes pass each call by. Only a checked build stops to see that all lanes make the call.
#pragma once

namespace metalsim {

METALSIM_INLINE bool holds_matrices() {
  return (Address(__builtin_frame_address(0)) >> stack_bits) % matrix_lanes == 0;
}

METALSIM_INLINE bool enter_matrix_call(Address operands, int line) {
#ifdef METALSIM_CHECKED
  metalsim_simd(Simd::converge, Element::u32, operands, operands >> 32, line);
#endif
  return holds_matrices();
}

template <class T> METALSIM_INLINE Tile tile_at(Address base, ulong stride, ulong2 origin, bool transposed) {
  return {base + (origin.y * stride + origin.x) * sizeof(T), stride, element_of<T>, transposed};
}

METALSIM_INLINE Address fingerprint(Tile tile) {
  return tile.address ^ tile.stride << 40 ^ Address(tile.transposed) << 63;
}

}  // namespace metalsim

namespace metal {

template <class T, int Columns, int Rows = Columns> struct simdgroup_matrix {
  static_assert(metalsim::is_real<T> && Columns == 8 && Rows == 8,
                "a simdgroup_matrix is 8 x 8, of half, bfloat or float");
  metalsim::Matrix metalsim_values;

  simdgroup_matrix() = default;
  METALSIM_INLINE explicit simdgroup_matrix(T diagonal) { metalsim_fill(diagonal, 0.0f); }

  inline __attribute__((nodebug, noinline)) void metalsim_fill(float diagonal, float others) {
    if (!metalsim::holds_matrices()) return;
    for (int i = 0; i < 64; i++) metalsim_values.rows[i / 8][i % 8] = others;
    for (int i = 0; i < 8; i++) metalsim_values.rows[i][i] = diagonal;
  }
};

typedef simdgroup_matrix<half, 8, 8> simdgroup_half8x8;
typedef simdgroup_matrix<bfloat, 8, 8> simdgroup_bfloat8x8;
typedef simdgroup_matrix<float, 8, 8> simdgroup_float8x8;

template <class T, int Columns, int Rows = Columns, class U>
METALSIM_INLINE simdgroup_matrix<T, Columns, Rows> make_filled_simdgroup_matrix(U value) {
  simdgroup_matrix<T, Columns, Rows> filled;
  filled.metalsim_fill(T(value), T(value));
  return filled;
}

// A matrix is taken by a reference of any address space, since an object's own members have none here.
#define METALSIM_MATRIX_TRANSFER(name, Held, Pointer, transfer)                                                  \
  template <class T>                                                                                             \
  METALSIM_INLINE void name(Held simdgroup_matrix<T, 8, 8>& matrix, Pointer, ulong elements_per_row = 8,         \
                            ulong2 origin = ulong2(0, 0), bool transposed = false, METALSIM_LINE) {              \
    metalsim::Tile tile = metalsim::tile_at<T>(metalsim::Address(memory), elements_per_row, origin, transposed); \
    if (!metalsim::enter_matrix_call(metalsim::fingerprint(tile), line)) return;                                 \
    metalsim::Tile held = tile;                                                                                  \
    metalsim::transfer(&matrix.metalsim_values, &held);                                                          \
  }

METALSIM_MATRIX_TRANSFER(simdgroup_load, , const device T* memory, metalsim_matrix_load)
METALSIM_MATRIX_TRANSFER(simdgroup_load, , const threadgroup T* memory, metalsim_matrix_load)
METALSIM_MATRIX_TRANSFER(simdgroup_store, const, device T* memory, metalsim_matrix_store)
METALSIM_MATRIX_TRANSFER(simdgroup_store, const, threadgroup T* memory, metalsim_matrix_store)

template <class R, class A, class B, class C>
METALSIM_INLINE void simdgroup_multiply_accumulate(simdgroup_matrix<R, 8, 8>& result,
                                                   const simdgroup_matrix<A, 8, 8>& left,
                                                   const simdgroup_matrix<B, 8, 8>& right,
                                                   const simdgroup_matrix<C, 8, 8>& addend, METALSIM_LINE) {
  if (!metalsim::enter_matrix_call(0, line)) return;
  metalsim::metalsim_matrix_multiply(&result.metalsim_values, &left.metalsim_values, &right.metalsim_values,
                                     &addend.metalsim_values, metalsim::element_of<R>);
}

template <class R, class A, class B>
METALSIM_INLINE void simdgroup_multiply(simdgroup_matrix<R, 8, 8>& result, const simdgroup_matrix<A, 8, 8>& left,
                                        const simdgroup_matrix<B, 8, 8>& right, METALSIM_LINE) {
  simdgroup_multiply_accumulate(result, left, right, make_filled_simdgroup_matrix<float, 8>(0.0f), line);
}

}  // namespace metal
