// The loads, stores and products of simdgroup_matrix, which one lane makes for its simdgroup.
#include <cstring>

#include "control/control.h"
#include "gpu/threadgroup.h"
#include "gpu/tracker.h"

using metalsim::Element;
using metalsim::Matrix;
using metalsim::Tile;

typedef float Row __attribute__((ext_vector_type(8)));
typedef _Float16 HalfRow __attribute__((ext_vector_type(8)));
typedef uint16_t ShortRow __attribute__((ext_vector_type(8)));
typedef uint32_t WordRow __attribute__((ext_vector_type(8)));

template <Element Kind>
using StoredRow =
    std::conditional_t<Kind == Element::f32, Row, std::conditional_t<Kind == Element::f16, HalfRow, ShortRow>>;

template <Element Kind> static Row widen(StoredRow<Kind> row) {
  if constexpr (Kind == Element::bf16) return __builtin_bit_cast(Row, __builtin_convertvector(row, WordRow) << 16);
  else return __builtin_convertvector(row, Row);
}

template <Element Kind> static StoredRow<Kind> narrow(Row row) {
  if constexpr (Kind == Element::bf16) {
    WordRow bits = __builtin_bit_cast(WordRow, row);
    return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, ShortRow);
  } else {
    return __builtin_convertvector(row, StoredRow<Kind>);
  }
}

static Row* rows_of(const Matrix* matrix) { return reinterpret_cast<Row*>(const_cast<Matrix*>(matrix)); }

// Three rounds of interleaving transpose 8 x 8.
__attribute__((always_inline)) static inline void transpose(Row (&rows)[8]) {
#pragma unroll
  for (int round = 0; round < 3; round++) {
    Row mixed[8];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
    std::copy_n(mixed, 8, rows);
  }
}

template <Element Kind> static void* row_address(const Tile& tile, int row) {
  return reinterpret_cast<void*>(tile.address + row * tile.stride * (sizeof(StoredRow<Kind>) / 8));
}

template <Element Kind> static void track_tile(const Tile& tile, Access access, uintptr_t caller) {
  Tracker* tracker = running->tracker;
  for (int row = 0; tracker && row < 8; row++)
    tracker->record(uintptr_t(row_address<Kind>(tile, row)), sizeof(StoredRow<Kind>), access, caller);
}

template <Element Kind> static void load_tile(Matrix* matrix, const Tile& tile, uintptr_t caller) {
  track_tile<Kind>(tile, Access::read, caller);
  Row rows[8];
#pragma unroll
  for (int i = 0; i < 8; i++) {
    StoredRow<Kind> stored;
    memcpy(&stored, row_address<Kind>(tile, i), sizeof(stored));
    rows[i] = widen<Kind>(stored);
  }
  if (tile.transposed) transpose(rows);
  std::copy_n(rows, 8, rows_of(matrix));
}

template <Element Kind> static void store_tile(const Matrix* matrix, const Tile& tile, uintptr_t caller) {
  track_tile<Kind>(tile, Access::write, caller);
  Row rows[8];
  std::copy_n(rows_of(matrix), 8, rows);
  if (tile.transposed) transpose(rows);
  for (int i = 0; i < 8; i++) {
    StoredRow<Kind> stored = narrow<Kind>(rows[i]);
    memcpy(row_address<Kind>(tile, i), &stored, sizeof(stored));
  }
}

void metalsim::metalsim_matrix_load(Matrix* matrix, const Tile* tile) {
  if (tile->element == Element::f16) load_tile<Element::f16>(matrix, *tile, CALLER);
  else if (tile->element == Element::f32) load_tile<Element::f32>(matrix, *tile, CALLER);
  else load_tile<Element::bf16>(matrix, *tile, CALLER);
}

void metalsim::metalsim_matrix_store(const Matrix* matrix, const Tile* tile) {
  if (tile->element == Element::f16) store_tile<Element::f16>(matrix, *tile, CALLER);
  else if (tile->element == Element::f32) store_tile<Element::f32>(matrix, *tile, CALLER);
  else store_tile<Element::bf16>(matrix, *tile, CALLER);
}

void metalsim::metalsim_matrix_multiply(Matrix* result, const Matrix* left, const Matrix* right, const Matrix* addend,
                                        Element element) {
  Row sums[8];
  std::copy_n(rows_of(addend), 8, sums);
  const int depth = settings.broken_matrices ? 7 : 8;
  for (int k = 0; k < depth; k++) {
#pragma unroll
    for (int i = 0; i < 8; i++) sums[i] = __builtin_elementwise_fma(Row(left->rows[i][k]), rows_of(right)[k], sums[i]);
  }
#pragma unroll
  for (int i = 0; i < 8; i++) rows_of(result)[i] = sums[i];
  if (element == Element::f32) return;
  for (Row& row : std::span(rows_of(result), 8)) {
    row = element == Element::f16 ? widen<Element::f16>(narrow<Element::f16>(row))
                                  : widen<Element::bf16>(narrow<Element::bf16>(row));
  }
}
