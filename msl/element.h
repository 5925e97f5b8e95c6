// The type in which tiles hold their operands.
#pragma once
#include "common.h"

#ifdef ELEMENT_F16
typedef half Element;
typedef half4 Element4;
#else
typedef float Element;
typedef float4 Element4;
#endif
