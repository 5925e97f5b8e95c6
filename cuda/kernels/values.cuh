// F32, F16 and BF16 values in memory, and the walks that find them in broadcast tensors.
#pragma once
#include "basics.cuh"

// A word holds one F32 or two of the others.
struct F32 {
  using Bits = u32;
  static float widen(u32 word, int) { return __uint_as_float(word); }
  static u32 narrow(float value, float) { return __float_as_uint(value); }
};

struct F16 {
  using Bits = u16;
  static float widen(u32 word, int index) { return halfToFloat(word >> 16 * index); }
  static u32 narrow(float first, float second) { return packHalves(first, second); }
};

struct BF16 {
  using Bits = u16;
  static float widen(u32 word, int index) { return __uint_as_float(index ? word & 0xffff0000 : word << 16); }
  static u32 narrow(float first, float second) {
    u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
    return word;
  }
};

// Neighbouring values, aligned to their size or to 16 bytes.
template <class Type, int count>
struct Run {
  using Bits = typename Type::Bits;
  static constexpr int bytes = count * sizeof(Bits), perWord = 4 / sizeof(Bits), wordCount = larger(bytes / 4, 1);
  struct alignas(smaller(4 * wordCount, 16)) Words {
    u32 at[wordCount];
  } words;

  static Run load(const Bits* from) {
    if constexpr (bytes == 2) return {{{*from}}};
    else return {*reinterpret_cast<const Words*>(from)};
  }

  // For data that is read once, and should not push the rest out of the first-level cache.
  static Run stream(const Bits* from) {
    if constexpr (bytes == 16) {
      Run run;
      u32* at = run.words.at;
      asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(at[0]), "=r"(at[1]), "=r"(at[2]), "=r"(at[3]) : "l"(from));
      return run;
    } else {
      return load(from);
    }
  }

  static Run round(const float (&values)[count]) {
    Run run;
#pragma unroll
    for (int i = 0; i < count; i += perWord) run.words.at[i / perWord] = Type::narrow(values[i], values[smaller(i + 1, count - 1)]);
    return run;
  }

  void store(Bits* to) const {
    if constexpr (bytes == 2) *to = words.at[0];
    else *reinterpret_cast<Words*>(to) = words;
  }

  float operator[](int i) const { return Type::widen(words.at[i / perWord], i % perWord); }
};

// Safe before awaitPreviousKernel, since all writes pass through that cache.
inline void prefetchToL2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

struct Walk {
  u64 strides[7];
  u32 extents[7], axes;

  u64 offset(u32 index) const {
    if (axes == 1) return index * strides[0];
    u64 offset = 0;
#pragma unroll 1
    for (u32 axis = 0; axis < axes; index /= extents[axis++]) offset += index % extents[axis] * strides[axis];
    return offset;
  }
};
