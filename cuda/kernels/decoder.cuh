// Turns a group into the halves that tensor cores take: its weights, times the row's factor.
#pragma once
#include "layout.cuh"
#include "staged.cuh"

template <class F = Format, bool = F::isFloat>
struct Decoder {
  Group group;
  // A wide scale is the sum of two halves, so that a weight is rounded only once.
  Half2 scale[F::scalesPerGroup], scaleRest[F::scalesPerGroup], offset[F::scalesPerGroup];
  u32 zero[F::scalesPerGroup];

  Decoder(const Group& loaded, float rowFactor) : group(loaded) {
#pragma unroll
    for (int half = 0; half < F::scalesPerGroup; half++) {
      const float exact = F::scale({group.groupBits}, group.stepBits, half) * rowFactor;
      scale[half] = finiteHalves(exact);
      if constexpr (F::hasWideScale) scaleRest[half] = finiteHalves(exact - halfToFloat(scale[half]));
      zero[half] = F::zero;
      if constexpr (F::hasOffset) centre(half, exact, F::offset({group.groupBits}, group.stepBits, half) * rowFactor);
    }
  }

  // Moves as much of the offset as it can into the integer zero, where it cancels with no rounding.
  void centre(int half, float exactScale, float exactOffset) {
    constexpr float largest = F::Codes::largest, wholeNumbers = 1 << 23;
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(exactScale * -largest));
    const float nearest = fmaf(__saturatef(exactOffset * inverse), largest, wholeNumbers);
    zero[half] = __float_as_uint(nearest) - __float_as_uint(wholeNumbers);
    offset[half] = finiteHalves(fmaf(nearest - wholeNumbers, exactScale, exactOffset));
  }

  // Weights `first` and `first`+2 of a slice.
  Half2 pair(int slice, int first) const {
    const int half = slice % F::scalesPerGroup;
    const Half2 codes = F::Codes::pair(group.codes, slice / 2, slice % 2, first, zero[half]);
    if constexpr (F::hasWideScale) {
      return multiplyAdd(
          codes, scale[half],
          F::hasOffset ? multiplyAdd(codes, scaleRest[half], offset[half]) : multiply(codes, scaleRest[half]));
    }
    return F::hasOffset ? multiplyAdd(codes, scale[half], offset[half]) : multiply(codes, scale[half]);
  }
};

template <class F>
struct Decoder<F, true> {
  Group group;
  float rowFactor;

  Decoder(const Group& loaded, float rowFactor) : group(loaded), rowFactor(rowFactor) {}

  Half2 pair(int slice, int first) const {
    const int index = sliceStart(slice) + first;
    if constexpr (!F::needsFactor)
      return pickBytes(group.codes[index / 2], group.codes[index / 2 + 1], first ? 0x7632 : 0x5410);
    return packHalves(group.value(index) * rowFactor, group.value(index + 2) * rowFactor);
  }
};

// The A operand of one m16n8k16 product: one slice of a thread's two groups.
struct Fragment {
  Half2 pair[4];

  Fragment(const Decoder<>& upper, const Decoder<>& lower, int slice)
      : pair{upper.pair(slice, 0), lower.pair(slice, 0), upper.pair(slice, 1), lower.pair(slice, 1)} {}

  // sums holds the upper row for tokens 2q and 2q+1, then the lower row; q is lane % 4.
  void multiplyInto(float* sums, Half2 first, Half2 second) const {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(pair[0]), "r"(pair[1]), "r"(pair[2]), "r"(pair[3]), "r"(first), "r"(second));
  }
};
