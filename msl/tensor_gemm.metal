// MatMul and Gemm of F16 in tiles of 32 rows, on matmul2d.
#include "tile_tensor.h"

#include "tiled_gemm.h"
