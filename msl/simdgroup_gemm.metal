// MatMul and Gemm in tiles of 32 or 64 rows, on simdgroup_matrix.
#include "tile_simdgroup.h"

#include "tiled_gemm.h"
