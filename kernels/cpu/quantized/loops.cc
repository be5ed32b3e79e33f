#include "kernels/cpu/quantized/loops.h"

#include <array>
#include <cmath>
#include <cstring>

#include "kernels/cpu/vector/instruction_sets.h"
#include "kernels/cpu/vector/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantized/loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/quantized/finishing_math.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {
namespace {

// Each vector of a panel takes three registers, and AVX2 has few.
constexpr int kSumVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kPanelWidth = kSumVectors * kLanes;

HWY_FLATTEN void SubtractTotals(InRows totals, bool is_lanewise, const int32_t* zeros, OutRows sums,
                                int64_t rows, int64_t width) {
  const auto load = [](const float* at) { return hn::BitCast(kWords, hn::LoadU(kFloats, at)); };
  for (; rows > 0; --rows, totals.data += totals.stride, sums.data += sums.stride) {
    for (int64_t at = 0; at < width; at += kLanes) {
      const Words excess =
          hn::Mul(load(totals.data + (is_lanewise ? at : 0)), hn::LoadU(kWords, zeros + at));
      hn::StoreU(hn::BitCast(kFloats, hn::Sub(load(sums.data + at), excess)), kFloats,
                 sums.data + at);
    }
  }
}

// Calls visit(depth, vector, weights less their zero point), and after each block
// end_block(scales). A small integer in the low bits of 2^23 reads as their sum, which saves a
// conversion.
template <int kBits>
HWY_INLINE void ForEachWeight(const NarrowPanel& p, int64_t first, int64_t last, auto visit,
                              auto end_block) {
  constexpr int kPerWord = 32 / kBits;
  const Words mask = hn::Set(kWords, (1 << kBits) - 1),
              two_to_23 = hn::BitCast(kWords, Splat(0x1p23F));
  const int64_t header_rows = 1 + p.has_zeros,
                block_floats = (header_rows + p.block / kPerWord) * kPanelWidth;
  const float* block = p.words + first / p.block * block_floats;
  for (int64_t k = first, start = first - first % p.block; k < last;
       block += block_floats, start += p.block) {
    Vec offsets[kSumVectors];
    Unroll<kSumVectors>([&](auto v) {
      offsets[v] =
          hn::Add(p.has_zeros ? hn::Load(kFloats, block + kPanelWidth + v * kLanes) : Splat(p.zero),
                  Splat(0x1p23F));
    });
    const float* row = block + (header_rows + (k - start) / kPerWord) * kPanelWidth;
    for (const int64_t end = std::min(last, start + p.block); k < end;
         k += kPerWord, row += kPanelWidth) {
      Unroll<kSumVectors>([&](auto v) {
        if (v * kLanes % 16 == 0) __builtin_prefetch(row + 1024 + v * kLanes);
        const Words word = hn::BitCast(kWords, hn::Load(kFloats, row + v * kLanes));
        Unroll<kPerWord>([&](auto i) {
          const Words bits =
              hn::OrAnd(two_to_23, hn::ShiftRight<decltype(i)::value * kBits>(word), mask);
          visit(k + i, v, hn::Sub(hn::BitCast(kFloats, bits), offsets[v]), block);
        });
      });
    }
    end_block(block);
  }
}

template <int kBits>
HWY_FLATTEN void MultiplyRowOf(const NarrowPanel& p, const float* x, float* y) {
  Vec sums[kSumVectors], totals[kSumVectors];
  Unroll<kSumVectors>([&](auto v) { sums[v] = totals[v] = Splat(0); });
  ForEachWeight<kBits>(
      p, 0, p.depth,
      [&](int64_t k, auto v, Vec weights, const float*) {
        sums[v] = hn::MulAdd(Splat(x[k]), weights, sums[v]);
      },
      [&](const float* scales) {
        Unroll<kSumVectors>([&](auto v) {
          totals[v] = hn::MulAdd(sums[v], hn::Load(kFloats, scales + v * kLanes), totals[v]);
          sums[v] = Splat(0);
        });
      });
  Unroll<kSumVectors>([&](auto v) { hn::StoreU(totals[v], kFloats, y + v * kLanes); });
}

template <int kBits>
HWY_FLATTEN void WidenOf(const NarrowPanel& p, int64_t first, int64_t last, float* y) {
  ForEachWeight<kBits>(
      p, first, last,
      [&](int64_t k, auto v, Vec weights, const float* scales) {
        hn::Store(hn::Mul(weights, hn::Load(kFloats, scales + v * kLanes)), kFloats,
                  y + (k - first) * kPanelWidth + v * kLanes);
      },
      [](const float*) {});
}

// Calls visit(depth, vector, weights).
template <typename Half>
HWY_INLINE void ForEachHalf(const NarrowPanel& p, int64_t first, int64_t last, auto visit) {
  const hn::Rebind<Half, decltype(kFloats)> halves;
  const Half* row = reinterpret_cast<const Half*>(p.words) + first * kPanelWidth;
  for (int64_t k = first; k < last; ++k, row += kPanelWidth) {
    Unroll<kSumVectors>([&](auto v) {
      if (v * kLanes % 32 == 0) __builtin_prefetch(row + 2048 + v * kLanes);
      visit(k, v, hn::PromoteTo(kFloats, hn::LoadU(halves, row + v * kLanes)));
    });
  }
}

template <typename Half>
HWY_FLATTEN void MultiplyRowOfHalves(const NarrowPanel& p, const float* x, float* y) {
  Vec sums[kSumVectors];
  Unroll<kSumVectors>([&](auto v) { sums[v] = Splat(0); });
  ForEachHalf<Half>(p, 0, p.depth, [&](int64_t k, auto v, Vec weights) {
    sums[v] = hn::MulAdd(Splat(x[k]), weights, sums[v]);
  });
  Unroll<kSumVectors>([&](auto v) { hn::StoreU(sums[v], kFloats, y + v * kLanes); });
}

template <typename Half>
HWY_FLATTEN void WidenHalves(const NarrowPanel& p, int64_t first, int64_t last, float* y) {
  ForEachHalf<Half>(p, first, last, [&](int64_t k, auto v, Vec weights) {
    hn::Store(weights, kFloats, y + (k - first) * kPanelWidth + v * kLanes);
  });
}

void MultiplyRow(const NarrowPanel& p, const float* x, float* y) {
  if (p.bits == 16)
    return (p.is_bf16 ? MultiplyRowOfHalves<hwy::bfloat16_t>
                      : MultiplyRowOfHalves<hwy::float16_t>)(p, x, y);
  p.bits == 4 ? MultiplyRowOf<4>(p, x, y) : MultiplyRowOf<8>(p, x, y);
}
void Widen(const NarrowPanel& p, int64_t first, int64_t last, float* y) {
  if (p.bits == 16)
    return (p.is_bf16 ? WidenHalves<hwy::bfloat16_t> : WidenHalves<hwy::float16_t>)(p, first, last,
                                                                                    y);
  p.bits == 4 ? WidenOf<4>(p, first, last, y) : WidenOf<8>(p, first, last, y);
}

// Calls use(lanes, first row, values) with the values of a few rows, before their activation.
HWY_INLINE void ForEachFinished(const Finishing& f, auto steps, auto use) {
  const FinishingMath math(f);
  ForRowGroups<4>(f.rows, [&](int64_t first, auto count) {
    ForLanes(f.width, [&](auto lanes) {
      use(lanes, first, InStep<decltype(count)::value>([&](int i) {
            return math.ValueOf(steps, lanes.Load(f.sums.data + (first + i) * f.sums.stride),
                                first + i, lanes);
          }));
    });
  });
}

// The same, with loops of their own for the epilogues that quantized files mostly have.
HWY_INLINE void ForEachFinished(const Finishing& f, auto use) {
  const bool has_side = f.side != nullptr, rounds_term = f.term_code.has_value();
  if (!has_side && !rounds_term && !f.bias_last) {
    return f.sums_are_integers ? ForEachFinished(f, FinishingSteps{kYes, kNo, kNo, kNo, kNo}, use)
                               : ForEachFinished(f, FinishingSteps{kNo, kNo, kNo, kNo, kNo}, use);
  }
  if (has_side && rounds_term && !f.bias_last && f.sums_are_integers) {
    return f.side_is_bytes ? ForEachFinished(f, FinishingSteps{kYes, kYes, kYes, kNo, kNo}, use)
                           : ForEachFinished(f, FinishingSteps{kYes, kYes, kNo, kYes, kNo}, use);
  }
  ForEachFinished(f,
                  FinishingSteps{f.sums_are_integers, rounds_term, has_side && f.side_is_bytes,
                                 has_side && !f.side_is_bytes, f.bias_last},
                  use);
}

HWY_FLATTEN void Finish(const Finishing& given) {
  const Finishing f = given;
  const Clamp clamp(f.activation);
  const Requantizer bytes(f);
  const auto store = [&]<int kRows>(auto lanes, int64_t row, const Vecs<kRows>& values) {
    bytes.Store(values, lanes, [&](int i) { return f.BytesAt(row + i); });
  };
  if (f.is_requantizing()) return ForEachFinished(f, store);
  const OutRows reals = f.y_is_bytes ? f.sums : OutRows{static_cast<float*>(f.y), f.y_stride};
  ForEachFinished(f, [&]<int kRows>(auto lanes, int64_t row, const Vecs<kRows>& values) {
    Unroll<kRows>(
        [&](auto i) { lanes.Store(clamp(values[i]), reals.data + (row + i) * reals.stride); });
  });
  if (!IsClamp(f.activation)) Rows().activate(f.activation, f.alpha, reals, f.rows, f.width);
  ForRowGroups<4>(f.y_is_bytes ? f.rows : 0, [&](int64_t row, auto count) {
    ForLanes(f.width, [&](auto lanes) {
      const Vec factor = f.result_factors != nullptr ? lanes.Load(f.result_factors) : Splat(1);
      store(lanes, row, InStep<decltype(count)::value>([&](int i) {
              return hn::Mul(lanes.Load(reals.data + (row + i) * reals.stride), factor);
            }));
    });
  });
}

HWY_FLATTEN void Quantize(const float* x, ByteCode code, uint8_t* y, int64_t n) {
  const ByteWriter bytes(code.zero, code.is_signed);
  ForLanes(n,
           [&](auto lanes) { bytes.Store(hn::Div(lanes.Load(x), Splat(code.scale)), lanes, y); });
}

HWY_FLATTEN void Dequantize(const uint8_t* x, ByteCode code, float* y, int64_t n) {
  const ByteReader bytes(code.zero, code.is_signed);
  ForLanes(n,
           [&](auto lanes) { lanes.Store(hn::Mul(bytes.Load(lanes, x), Splat(code.scale)), y); });
}

HWY_FLATTEN void RoundRows(OutRows x, int64_t rows, int64_t n, float factor, ByteCode code,
                           float step) {
  const ByteWriter bytes(code.zero, code.is_signed);
  const Vec inverse = Splat(factor / code.scale), size = Splat(step);
  for (; rows > 0; --rows, x.data += x.stride) {
    ForLanes(n, [&](auto lanes) {
      lanes.Store(hn::Mul(hn::Round(bytes.Bound(hn::Mul(lanes.Load(x.data), inverse))), size),
                  x.data);
    });
  }
}

constexpr hn::ScalableTag<uint8_t> kVectorOfBytes;

// y = f(load), where load(row) gives the bytes of a row that lie where y's do.
HWY_INLINE void MapBytes(uint8_t* y, int64_t n, auto f) {
  constexpr int64_t kStep = hn::MaxLanes(kVectorOfBytes);
  int64_t at = 0;
  for (; at + kStep <= n; at += kStep)
    hn::StoreU(f([&](const uint8_t* row) { return hn::LoadU(kVectorOfBytes, row + at); }),
               kVectorOfBytes, y + at);
  if (at < n)
    hn::StoreN(f([&](const uint8_t* row) { return hn::LoadN(kVectorOfBytes, row + at, n - at); }),
               kVectorOfBytes, y + at, n - at);
}

HWY_FLATTEN void LargestBytes(const uint8_t* const* rows, int64_t count, bool is_signed, uint8_t* y,
                              int64_t n) {
  const auto flip = hn::Set(kVectorOfBytes, is_signed ? 0x80 : 0);
  MapBytes(y, n, [&](auto load) {
    auto largest = hn::Zero(kVectorOfBytes);
    for (int64_t i = 0; i < count; ++i) largest = hn::Max(largest, hn::Xor(load(rows[i]), flip));
    return hn::Xor(largest, flip);
  });
}

// A shuffle looks up 16 entries, and gives 0 for an index whose top bit is set. So each pair of
// such rows of the table, 128 apart, answers for the bytes whose bits 4 to 6 name it.
HWY_FLATTEN void LookUp(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t n) {
  const auto splat = [](uint8_t byte) { return hn::Set(kVectorOfBytes, byte); };
  MapBytes(y, n, [&](auto load) {
    const auto bytes = load(x), lower = hn::And(bytes, splat(0x8F)),
               upper = hn::Xor(lower, splat(0x80));
    const auto pick = [&](auto&& self, auto first, auto count) {
      if constexpr (count == 1) {
        return hn::Or(
            hn::TableLookupBytesOr0(hn::LoadDup128(kVectorOfBytes, table + 16 * first), lower),
            hn::TableLookupBytesOr0(hn::LoadDup128(kVectorOfBytes, table + 16 * first + 128),
                                    upper));
      } else {
        constexpr std::integral_constant<int, count / 2> kHalf;
        return hn::IfThenElse(hn::TestBit(bytes, splat(16 * kHalf)),
                              self(self, first + kHalf, kHalf), self(self, first, kHalf));
      }
    };
    return pick(pick, int64_t{0}, std::integral_constant<int, 8>());
  });
}

}  // namespace

const QuantizedLoops* QuantizedTable() {
  static constexpr QuantizedLoops kTable = {kPanelWidth,  SubtractTotals, MultiplyRow, Widen,
                                            Finish,       Quantize,       Dequantize,  RoundRows,
                                            LargestBytes, LookUp};
  return &kTable;
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(QuantizedTable);

const QuantizedLoops& Quantized() { return *HWY_DYNAMIC_DISPATCH(QuantizedTable)(); }

}  // namespace grapnel::cpu
#endif
