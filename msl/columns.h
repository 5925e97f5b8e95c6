// Which columns of a row a piece holds. It takes all the values that share its bytes, so that no byte is loaded twice:
// 32 / run runs of `run` columns, 32 columns apart.
#pragma once
#include "common.h"

// TQ1_0 packs five values a byte. Its pieces are five runs of 4 and 12 scattered columns; see its decoder.
#define TRIT_RUNS 5u

// Whether a quad's four columns are neighbours.
INLINE bool is_whole(uint quad, uint run) { return run != TRIT_RUNS || quad < TRIT_RUNS; }

// The column of value i of a quad.
INLINE uint column_of(uint piece, uint quad, uint i, uint run) {
  const uint length = run == TRIT_RUNS ? 4u : run;
  const uint place = piece % (PIECE / length), first = (piece - place) * PIECE;
  if (is_whole(quad, run)) return first + place * length + 4 * quad / length * PIECE + 4 * quad % length + i;
  const uint digit = 2 * (quad - TRIT_RUNS) + i % 2;
  return first + 160 + 16 * digit + i / 2 * (digit < 5 ? 1u : 4u) + (digit < 5 ? 2 * place : place % 4 + place / 4 * 8);
}
