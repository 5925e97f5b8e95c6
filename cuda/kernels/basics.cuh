// Integer types, packed halves and grid dependencies. NVRTC brings no headers, so halves are raw bits.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// Two halves, the first in the low 16 bits.
using Half2 = u32;

constexpr u32 allLanes = 0xffffffff;
constexpr u32 none = 0xffffffff;

constexpr int larger(int a, int b) { return a > b ? a : b; }
constexpr int smaller(int a, int b) { return a < b ? a : b; }

// Hides where a value came from, so that the compiler keeps it in a register and does not work it out in every loop.
inline u32 held(u32 value) { return __shfl_xor_sync(allLanes, value, 0); }

// A constant that ptxas cannot see, or it would copy it into a register again before each use. Blocks have one row.
inline u32 heldConstant(u32 value) { return value + threadIdx.y; }

inline float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

inline float halfToFloat(u32 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits)));
  return value;
}

inline Half2 packHalves(float first, float second) {
  Half2 pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

// As packHalves, held to the largest finite half.
inline Half2 packFiniteHalves(float first, float second) {
  Half2 pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

// One half of a pair, twice. It costs nothing, as arithmetic on halves can pick its operands so.
inline Half2 spread(Half2 pair, int which) {
  u16 halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[which]));
  return pair;
}

// A NaN gives way to the other operand.
inline Half2 smallerHalves(Half2 a, Half2 b) {
  Half2 result;
  asm("min.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}

inline float roughInverse(float value) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(value));
  return inverse;
}

inline Half2 multiply(Half2 a, Half2 b) {
  Half2 result;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}

inline Half2 multiplyAdd(Half2 a, Half2 b, Half2 c) {
  Half2 result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// (bits & mask) | base, in one instruction.
inline u32 maskInto(u32 bits, u32 mask, u32 base) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(base));
  return result;
}

// (bits & mask) ^ base, in one instruction.
inline u32 maskOnto(u32 bits, u32 mask, u32 base) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(bits), "r"(mask), "r"(base));
  return result;
}

// The bits of `first` under the mask, and those of `second` elsewhere.
inline u32 mixBits(u32 mask, u32 first, u32 second) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(result) : "r"(mask), "r"(first), "r"(second));
  return result;
}

// Each of the four low nibbles picks a byte of low:high. A nibble of 8 or more gives that byte's sign instead.
inline u32 pickBytes(u32 low, u32 high, u32 nibbles) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(nibbles));
  return result;
}

// The power of two that brings a magnitude, given as float bits, into [2^14, 2^15): the top of half's range.
inline float halfRangeFactor(u32 magnitude) { return __uint_as_float((268 - max(magnitude >> 23, 15u)) << 23); }

inline float inversePowerOfTwo(float power) { return __uint_as_float(0x7f000000 - __float_as_uint(power)); }

// Until this returns, the kernel before may still be running: only weights may be read, and nothing written.
// Every block calls it, since the next kernel relies on this one to have waited.
inline void awaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start to load its weights. Before awaitPreviousKernel, this can slow the hand-over.
inline void admitNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The source of a bulk copy, which is aligned anyway. If a shift and an add lead straight into such a copy,
// ptxas 13.0 drops the high half of their result.
inline u64 bulkSource(const u8* source) {
  u64 address;
  asm volatile("and.b64 %0, %1, -16;" : "=l"(address) : "l"(source));
  return address;
}

// A divisor with its reciprocal, since each real division adds 0.1 µs to a kernel's start. Dividends are below 2^31.
struct Divisor {
  u32 value, multiplier, shift;

  friend u32 operator/(u32 dividend, const Divisor& by) {
    return (__umulhi(dividend, by.multiplier) + dividend) >> by.shift;
  }
  friend u32 operator%(u32 dividend, const Divisor& by) { return dividend - dividend / by * by.value; }
};

// The words of the fault buffer.
enum Fault { outOfRange, repeated };
