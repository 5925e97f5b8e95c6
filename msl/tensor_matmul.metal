// Weights times tiles of 32 or 128 staged tokens, on Metal 4's matmul2d.
#include "tile_tensor.h"

#include "tiled_product.h"
