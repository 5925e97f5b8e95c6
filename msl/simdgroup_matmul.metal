// Weights times tiles of 32 or 64 staged tokens, on simdgroup_matrix.
#include "tile_simdgroup.h"

#include "tiled_product.h"
