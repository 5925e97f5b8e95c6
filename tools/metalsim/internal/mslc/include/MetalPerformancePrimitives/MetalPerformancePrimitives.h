#pragma once
#include <metal_tensor>

// The name is declared only for a source that includes this file.
#define mpp primitives_by_metalsim
