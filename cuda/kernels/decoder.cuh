// Turns a group into the halves that tensor cores take: its weights, times the row's factor, over `shrinkage`.
// A pair of weights takes two multiply-adds. The first is exact, so that a weight is rounded only once.
#pragma once
#include "layout.cuh"
#include "staged.cuh"

constexpr Half2 powerOfTwo(int exponent) { return inBothHalves((15 + exponent) << 10); }

// Codes are read as subnormal halves. The first step gives (multiple * code - centre) / 2^15, where the centre
// takes up the zero and as much of the offset as an integer can. The second applies the unit and the rest.
template <class F, bool = F::longCodeBits != 0>
struct Scaling {
  static constexpr float shrinkage = 0x1p15f;
  static constexpr bool hasRest = F::hasOffset && !F::hasWholeOffset;
  Half2 multipleAndCentre[F::scalesPerGroup], unitAndRest[F::scalesPerGroup];

  void prepare(Bits ofGroup, u32 ofStep, float rowFactor) {
#pragma unroll
    for (int half = 0; half < F::scalesPerGroup; half++) {
      float multiple = 512, unit = F::scale(ofGroup, ofStep, half) * rowFactor, rest = 0;
      if constexpr (F::hasMultiples) multiple = F::multiple(512, ofGroup, half), unit = F::unit(ofStep) * rowFactor;
      float centre = multiple * (-0x1p-24f * (F::zero + F::Codes::bias));
      if constexpr (F::hasWholeOffset) centre = F::wholeOffset(1 / shrinkage, ofGroup);
      if constexpr (hasRest) {
        constexpr float wholeHalves = 2048, wholeFloats = 0x1p23f, largestCode = (1 << F::Codes::words) - 1;
        const float offset = F::offset(ofGroup, ofStep, half) * (rowFactor / shrinkage);
        const float share = __saturatef(offset * roughInverse(unit * (-wholeHalves / shrinkage)));
        centre = fmaf(fmaf(share, wholeHalves, wholeFloats), -1 / shrinkage, wholeFloats / shrinkage);
        // An offset out of reach stays whole if it is a half. Else it gives up what the codes can cancel.
        if (share == 1) centre = F::hasMultiples ? multiple * (-0x1p-24f * largestCode) : 0;
        rest = fmaf(-centre, unit, offset);
      }
      multipleAndCentre[half] = packHalves(multiple, centre), unitAndRest[half] = packFiniteHalves(unit, rest);
    }
  }

  static Half2 base(int) { return 0; }

  Half2 apply(Half2 codes, int bit, int half) const {
    const Half2 multiple = spread(multipleAndCentre[half], 0), unit = spread(unitAndRest[half], 0);
    const Half2 whole =
        multiplyAdd(codes, bit ? multiply(multiple, powerOfTwo(-bit)) : multiple, spread(multipleAndCentre[half], 1));
    return hasRest ? multiplyAdd(whole, unit, spread(unitAndRest[half], 1)) : multiply(whole, unit);
  }
};

// For long codes. The first step applies as many leading bits of the scale as leave it exact, and the second
// corrects that by a ratio within 1/16 of 1. Codes lie under an exponent that makes their lowest bit worth 1.
template <class F>
struct Scaling<F, true> {
  static constexpr float shrinkage = 0x1p11f;
  static constexpr int leadingBits = 11 - F::longCodeBits, last = F::scalesPerGroup - 1;
  Half2 leading, correction;

  void prepare(Bits ofGroup, u32 ofStep, float rowFactor) {
    const float scales[2] = {F::scale(ofGroup, ofStep, 0), F::scale(ofGroup, ofStep, last)};
    // Raised a little, so that cutting bits off errs to either side.
    const float raised = rowFactor * (1 + 1.0f / (1 << leadingBits));
    const Half2 cut =
        packFiniteHalves(scales[0] * raised, scales[1] * raised) & inBothHalves(u16(~0u << F::longCodeBits));
    const auto ratio = [&](int half) {
      return fmaf(scales[half] * rowFactor, roughInverse(halfToFloat(cut >> 16 * half)), -1);
    };
    correction = smallerHalves(packHalves(ratio(0), ratio(last)), powerOfTwo(0));
    leading = multiply(cut, powerOfTwo(-11));
  }

  static Half2 base(int bit) { return heldConstant(powerOfTwo(10 - bit)); }

  Half2 apply(Half2 codes, int bit, int half) const {
    const Half2 negatedZero =
        (powerOfTwo(10 - bit) + inBothHalves((F::zero + F::Codes::bias) << bit)) ^ inBothHalves(0x8000);
    const Half2 rough = multiplyAdd(codes, spread(leading, half), spread(multiply(leading, negatedZero), half));
    return multiplyAdd(rough, spread(correction, half), rough);
  }
};

template <class F = Format, bool = F::isFloat>
struct Decoder {
  static constexpr float shrinkage = Scaling<F>::shrinkage;
  Group group;
  Scaling<F> scaling;

  void prepare(const Group& loaded, float rowFactor) {
    group = loaded;
    scaling.prepare({group.groupBits}, group.stepBits, rowFactor);
  }

  // Weights `first` and `first`+2 of a slice.
  Half2 pair(int slice, int first, int) const {
    const int bit = F::Codes::pairBit(slice / 2, slice % 2);
    const Half2 codes = F::Codes::pair(group.codes, slice / 2, slice % 2, first, scaling.base(bit));
    return scaling.apply(codes, bit, slice % F::scalesPerGroup);
  }
};

template <class F>
struct Decoder<F, true> {
  static constexpr float shrinkage = 1;
  Group group;
  float factor;

  void prepare(const Group& loaded, float rowFactor) { group = loaded, factor = rowFactor; }

  Half2 pair(int slice, int first, int term) const {
    const int index = sliceStart(slice) + first;
    if constexpr (!F::needsFactor)
      return pickBytes(group.codes[index / 2], group.codes[index / 2 + 1], first ? 0x7632 : 0x5410);
    return termOf(group.value(index) * factor, group.value(index + 2) * factor, term);
  }
};

// The A operand of one m16n8k16 product: one slice of a thread's two groups.
struct Fragment {
  Half2 pair[4];

  Fragment() = default;
  Fragment(const Decoder<>& upper, const Decoder<>& lower, int slice, int term)
      : pair{upper.pair(slice, 0, term), lower.pair(slice, 0, term), upper.pair(slice, 1, term),
             lower.pair(slice, 1, term)} {}

  // sums holds the upper row for tokens 2q and 2q+1, then the lower row; q is lane % 4.
  void multiplyInto(float* sums, Half2 first, Half2 second) const {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(pair[0]), "r"(pair[1]), "r"(pair[2]), "r"(pair[3]), "r"(first), "r"(second));
  }
};
