// Metal's library in C++ for OpenCL, the one dialect of clang that has address spaces and runs on a CPU.
// It declares only overloads that the Metal Shading Language specification lists.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable
#pragma OPENCL EXTENSION __cl_clang_bitfields : enable

#include "abi.h"

// Without debug information of its own, a library call is reported at the kernel's line.
#define METALSIM_INLINE inline __attribute__((always_inline, nodebug))

#define device __attribute__((opencl_global_device))
#define constant const __global
#define threadgroup __local
#define thread __private

// Words that OpenCL reserves and Metal does not.
#define global metalsim_global
#define local metalsim_local
#define generic metalsim_generic
#define pipe metalsim_pipe
#define read_only metalsim_read_only
#define write_only metalsim_write_only
#define read_write metalsim_read_write
#define vec_step metalsim_vec_step
#define atomic_int metalsim_atomic_int
#define atomic_uint metalsim_atomic_uint

#include "scalar.h"
#include "vector.h"
#include "math.h"
#include "integer.h"
#include "atomic.h"
#include "simd.h"
#include "simdgroup_matrix.h"
#include "tensor.h"
#include "reserved.h"
#include "entry.h"
