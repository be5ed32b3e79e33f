#include "kernels/cpu/quantized/rounded_loops.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/cpu/vector/instruction_sets.h"
#include "plan/processor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantized/rounded_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/quantized/byte_math.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBlock = NarrowPlan::kRoundedBlock, kVectors = 2, kMostRows = kLanes == 16 ? 6 : 4;
constexpr hn::Repartition<uint8_t, decltype(kFloats)> kUnsigned;
constexpr hn::Repartition<int8_t, decltype(kFloats)> kSigned;
constexpr hn::Repartition<int16_t, decltype(kFloats)> kPairs;

// The largest size in a block becomes 127. Sizes are compared as integers, which rank a NaN above
// all, so that it reaches the step and from there the result.
HWY_FLATTEN void RoundBlocks(const float* x, int64_t blocks, int32_t offset_factor,
                             RoundedBlock* y) {
  const ByteWriter bytes(0, /*is_signed=*/true);
  // Each pass is a short chain for each block, so that the processor overlaps many blocks.
  for (int64_t i = 0; i < blocks; ++i) {
    Words largest = hn::Zero(kWords);
    Unroll<kBlock / kLanes>([&](auto v) {
      const Vec value = hn::LoadU(kFloats, x + i * kBlock + v * kLanes);
      largest = hn::Max(largest, hn::BitCast(kWords, hn::Abs(value)));
    });
    y[i].step = std::max(std::bit_cast<float>(hn::ReduceMax(kWords, largest)) / 127, 1e-30F);
  }
  for (int64_t i = 0; i < blocks; ++i) {
    const Vec inverse = Splat(1 / y[i].step);
    Unroll<kBlock / kLanes>([&](auto v) {
      const WholeVector lanes{v * kLanes};
      bytes.Store(hn::Mul(lanes.Load(x + i * kBlock), inverse), lanes,
                  reinterpret_cast<uint8_t*>(y[i].values.data()));
    });
  }
  for (int64_t i = 0; i < blocks; ++i) {
    int32_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int k = 0; k < kBlock; ++k) sum += y[i].values[k];
    y[i].offset = sum * offset_factor;
  }
}

// Without VNNI, products of bytes are summed in 16 bits. With weights of at most 15, all of a
// block's fit there: 16 * 15 * 127 is 30,480. Weights of 8 bits are taken as their two halves.
template <int kBits, bool kHasVnni>
HWY_INLINE Words AddQuads(Words sum, hn::Vec<decltype(kUnsigned)> w, Words x) {
  const auto pairs = [&](auto nibbles) {
    return hn::SatWidenMulPairwiseAdd(kPairs, nibbles, hn::BitCast(kSigned, x));
  };
  if constexpr (kHasVnni) {
    return AddByteProducts(sum, hn::BitCast(kWords, w), x);
  } else if constexpr (kBits == 4) {
    Vec pinned = hn::BitCast(kFloats, hn::Add(hn::BitCast(kPairs, sum), pairs(w)));
    KeepInRegister(pinned);  // GCC would otherwise regroup the sums, and spill their products.
    return hn::BitCast(kWords, pinned);
  } else {
    const auto times = [&](auto nibbles, int16_t factor) {
      return hn::WidenMulPairwiseAdd(kWords, pairs(nibbles), hn::Set(kPairs, factor));
    };
    return hn::Add(sum, hn::Add(times(hn::And(w, hn::Set(kUnsigned, 15)), 1),
                                times(hn::ShiftRight<4>(w), 16)));
  }
}

// Each block's sums are exact integers, which are then scaled and added up in floats.
template <int kBits, bool kHasVnni, int kRows>
HWY_FLATTEN void MultiplyRounded(const RoundedPanel& p, RowsOf<const RoundedBlock> x, OutRows y) {
  constexpr bool kSumsPairs = !kHasVnni && kBits == 4;
  constexpr int64_t kWidth = kVectors * kLanes, kRowBytes = 4 * kWidth;
  Vec totals[kRows][kVectors];
  Unroll<kRows>([&](auto row) { Unroll<kVectors>([&](auto v) { totals[row][v] = Splat(0); }); });
  const uint8_t* w = p.weights;
  if constexpr (kRows <= 2) {
    for (const auto* at = reinterpret_cast<const uint8_t*>(p.scales); at < w; at += 64)
      __builtin_prefetch(at + RoundedPanel::kPrefetchedBytes);
  }
  for (int64_t block = 0, scale_at = 0, left = p.blocks_per_scale; block < p.blocks; ++block) {
    const auto input = [&](int row) -> const RoundedBlock& {
      return x.data[row * x.stride + block];
    };
    const auto offset = [&](int row, int v) {
      const Words each = hn::Set(kWords, input(row).offset);
      return p.zeros == nullptr ? each
                                : hn::Mul(each, hn::LoadU(kWords, p.zeros + scale_at + v * kLanes));
    };
    Words sums[kRows][kVectors];
    Unroll<kRows>([&](auto row) {
      Unroll<kVectors>(
          [&](auto v) { sums[row][v] = kSumsPairs ? hn::Zero(kWords) : offset(row, v); });
    });
    Unroll<kBlock / 4>([&](auto quad) {
      constexpr int kQuad = decltype(quad)::value;
      hn::Vec<decltype(kUnsigned)> weights[kVectors];
      const uint8_t* packed = w + kQuad * kBits / 8 * kRowBytes;
      Unroll<kVectors>([&](auto v) {
        if (kRows <= 2 && v * kLanes % 16 == 0 && (kBits == 8 || kQuad % 2 == 0))
          __builtin_prefetch(packed + v * 4 * kLanes + RoundedPanel::kPrefetchedBytes);
        weights[v] = hn::Load(kUnsigned, packed + v * 4 * kLanes);
        if constexpr (kBits == 4)
          weights[v] = kQuad % 2 == 0 ? hn::And(weights[v], hn::Set(kUnsigned, 15))
                                      : hn::ShiftRight<4>(weights[v]);
      });
      Unroll<kRows>([&](auto row) {
        int32_t word = 0;
        std::memcpy(&word, &input(row).values[size_t{4} * kQuad], sizeof(word));
        Unroll<kVectors>([&](auto v) {
          sums[row][v] = AddQuads<kBits, kHasVnni>(sums[row][v], weights[v], hn::Set(kWords, word));
        });
      });
    });
    w += kBlock * kBits / 32 * kRowBytes;
    Unroll<kVectors>([&](auto v) {
      const hn::Rebind<hwy::float16_t, decltype(kFloats)> halves;
      const int64_t at = scale_at + v * kLanes;
      const Vec scale =
          p.scales_are_f16
              ? hn::PromoteTo(
                    kFloats,
                    hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(p.scales) + at))
              : hn::LoadU(kFloats, reinterpret_cast<const float*>(p.scales) + at);
      Unroll<kRows>([&](auto row) {
        Words sum = sums[row][v];
        if constexpr (kSumsPairs)
          sum =
              hn::Add(hn::WidenMulPairwiseAdd(kWords, hn::BitCast(kPairs, sum), hn::Set(kPairs, 1)),
                      offset(row, v));
        totals[row][v] = hn::MulAdd(hn::ConvertTo(kFloats, sum),
                                    hn::Mul(scale, Splat(input(row).step)), totals[row][v]);
      });
    });
    if (--left == 0) left = p.blocks_per_scale, scale_at += kWidth;
  }
  Unroll<kRows>([&](auto row) {
    Unroll<kVectors>(
        [&](auto v) { hn::StoreU(totals[row][v], kFloats, y.data + row * y.stride + v * kLanes); });
  });
}

template <int kBits, bool kHasVnni>
void MultiplyRows(const RoundedPanel& p, RowsOf<const RoundedBlock> x, int64_t rows, OutRows y) {
  for (int64_t row = 0; row < rows;) {
    const int64_t count = rows - row >= kMostRows ? kMostRows : std::min<int64_t>(rows - row, 2);
    (count == kMostRows ? MultiplyRounded<kBits, kHasVnni, kMostRows>
     : count == 2       ? MultiplyRounded<kBits, kHasVnni, 2>
                        : MultiplyRounded<kBits, kHasVnni, 1>)(p, x.From(row), y.From(row));
    row += count;
  }
}

}  // namespace

RoundedLoops RoundedTable(int bits) {
  RoundedLoops loops{kVectors * kLanes, RoundBlocks,
                     bits == 4 ? MultiplyRows<4, false> : MultiplyRows<8, false>};
  if constexpr (kMayHaveVnni) {
    if (ThisProcessor().MultipliesBytes(kLanes))
      loops.multiply = bits == 4 ? MultiplyRows<4, kMayHaveVnni> : MultiplyRows<8, kMayHaveVnni>;
  }
  return loops;
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(RoundedTable);
RoundedLoops RoundedLoopsFor(int bits) { return HWY_DYNAMIC_DISPATCH(RoundedTable)(bits); }

}  // namespace grapnel::cpu
#endif
