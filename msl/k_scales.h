// The header of Q4_K and Q5_K: f16 scale, f16 minimum, and eight 6-bit scales and minimums in 12 bytes.
#pragma once
#include "piece.h"

// Four scales in x and four minimums in y, a byte each: the first four, or the last.
INLINE uint2 k_scales(uint4 header, bool last) {
  const uint scales = fields(header.w, 0, 4) | (fields(header.y, 6, 2) << 4);
  const uint minimums = fields(header.w, 4, 4) | (fields(header.z, 6, 2) << 4);
  return uint2(last ? scales : fields(header.y, 0, 6), last ? minimums : fields(header.z, 0, 6));
}
