// The two ways to hand a unit's codes to the integer tensor cores, in four products of 32 columns. Both give
// the same integers. Activations come as limbs: the low and the high byte of each, in two columns of the result.
//
//   read         a thread's words of one of its two lines
//   quad         the first or second four codes that it brings to a product
//   loadLimbs    the activations that go with them, from a step of a staged slice
//   addProduct   adds to the sums of the thread's `ownGroups`, which are indexed by scale and then as the result is
#pragma once
#include "async.cuh"
#include "layout.cuh"

// Signed bytes spare a correction for the zero. Other codes are small enough to pass as they are, and if their
// second half has its own sums, even from where they lie in the upper nibbles: `lift` bits too high.
template <class F>
struct IntegerCodes {
  static constexpr bool isSigned = F::zero == F::Codes::signedZero;
  static constexpr int scales = F::scalesPerGroup, zero = isSigned ? 0 : F::zero, parts = F::Codes::signedParts;
  static constexpr int lift = !isSigned && scales == 2 ? 4 : 0;
  static constexpr float unit = isSigned ? F::Codes::signedUnit : 1.0f / (1 << lift);
  static_assert(isSigned ? !F::hasOffset : F::Codes::words + lift < 8 && !F::Codes::bias);

  template <class Word>
  static u32 quad(Word word, u32 quarter, int half, int part) {
    return isSigned ? F::Codes::signedBytes(word, quarter, half, part)
                    : F::Codes::bytes(word, quarter, half) << half * lift;
  }
};

// A product's operands, each indexed by its first or second 16 columns. Codes are then indexed by row.
using ProductCodes = u32[2][2];
using ProductLimbs = u32[2];

// Where a staged step has the low limbs of a quad. The high ones are `limbPitch` further on.
constexpr int stagedStepBytes = 256, limbPitch = 64;
inline u32 limbsAt(u32 group, u32 quarter, u32 half) {
  return group / 2 * 128 + quarter * 16 + group % 2 * 8 + half * 4;
}

inline void add32Columns(int (&sums)[4], const ProductCodes& codes, const ProductLimbs& x) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(codes[0][0]), "r"(codes[0][1]), "r"(codes[1][0]), "r"(codes[1][1]), "r"(x[0]), "r"(x[1]));
}

inline void add16Columns(int (&sums)[4], const u32 (&codes)[2], u32 x) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(codes[0]), "r"(codes[1]), "r"(x));
}

// For four tokens. A product is one group, of which each thread brings a quarter.
template <class F>
struct QuarterReader {
  using Integers = IntegerCodes<F>;
  static constexpr int ownGroups = 4, secondPlane = Codes::words > 4 ? 4 : 2;
  using Line = u32[2][4];  // by plane, then by group

  Offsets evenRow;

  explicit QuarterReader(u32 lane) : evenRow(Place{lane / 4, 0}) {
#pragma unroll
    for (int plane = 0; plane < Codes::words; plane += secondPlane) {
      const int width = planeWidth(Codes::words, plane);
      evenRow.codes[plane] =
          width == 4 ? wordAt(plane, {lane % 8, lane / 8}, 0) : wordAt(plane, {lane / 4, 0}, lane % 4 * width / 4);
    }
    evenRow = evenRow.inRegisters();
  }

  static void read(Line& words, const u8* unit, const Offsets& at) {
#pragma unroll
    for (int plane = 0; plane < Codes::words; plane += secondPlane) {
      if (planeWidth(Codes::words, plane) == 4) {
        loadMatrices(words[plane > 0], sharedAddress(unit) + at.codes[plane]);
      } else {
        const auto ofGroups = *reinterpret_cast<const Words<4>*>(unit + at.codes[plane]);
        for (int group = 0; group < 4; group++) words[plane > 0][group] = ofGroups.word[group];
      }
    }
  }

  static u32 quad(const Line& words, int group, int half, int part, u32 lane) {
    return Integers::quad([&](int plane) { return words[plane > 0][group]; }, lane % 4, half, part);
  }

  static void loadLimbs(ProductLimbs (&limbs)[4], const u8* step, u32 lane) {
#pragma unroll
    for (int group = 0; group < 4; group += 2) {
      const auto words =
          *reinterpret_cast<const Words<4>*>(step + limbsAt(group, lane % 4, 0) + lane / 4 % 2 * limbPitch);
      for (int i = 0; i < 4; i++) limbs[group + i / 2][i % 2] = words.word[i];
    }
  }

  static void addProduct(int (&sums)[ownGroups][Integers::scales][4], int group, const ProductCodes& codes,
                         const ProductLimbs& x) {
    if constexpr (Integers::scales == 1) {
      add32Columns(sums[group][0], codes, x);
    } else {
      for (int half = 0; half < 2; half++) add16Columns(sums[group][half], codes[half], x[half]);
    }
  }
};

// A single token leaves columns spare, so each group gets its own two, and its limbs are zero in the others.
// A thread then brings and scales one group, and knows when it is compiled where each code lies.
template <class F>
struct GroupReader {
  using Integers = IntegerCodes<F>;
  static constexpr int ownGroups = 1;
  using Line = Group;

  Offsets evenRow;

  explicit GroupReader(u32 lane) : evenRow(Offsets(Place{lane / 4, lane % 4}).inRegisters()) {}

  static int halfOf(int product) { return product % 2; }
  static int quarterOf(int product, int second) { return product / 2 * 2 + second; }

  static void read(Line& group, const u8* unit, const Offsets& at) { group = Group::load(unit, at); }

  static u32 quad(const Line& group, int product, int second, int part, u32) {
    const int quarter = quarterOf(product, second);
    return Integers::quad(wordsOfQuarter<typename F::Codes>(group.codes, quarter), quarter, halfOf(product), part);
  }

  static void loadLimbs(ProductLimbs (&limbs)[4], const u8* step, u32 lane) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const int product = i / 2, second = i % 2;
      const auto halves = *reinterpret_cast<const Words<2>*>(step + limbsAt(lane % 4, quarterOf(product, second), 0) +
                                                             lane / 4 % 2 * limbPitch);
      limbs[product][second] = lane / 8 == lane % 4 ? halves.word[halfOf(product)] : 0;
    }
  }

  static void addProduct(int (&sums)[ownGroups][Integers::scales][4], int product, const ProductCodes& codes,
                         const ProductLimbs& x) {
    add32Columns(sums[0][halfOf(product) % Integers::scales], codes, x);
  }
};

template <class F, int columns>
struct ReaderFor : QuarterReader<F> {
  using QuarterReader<F>::QuarterReader;
};
template <class F>
struct ReaderFor<F, 1> : GroupReader<F> {
  using GroupReader<F>::GroupReader;
};
