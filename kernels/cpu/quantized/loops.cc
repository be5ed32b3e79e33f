#include "kernels/cpu/quantized/loops.h"

#include <array>
#include <cmath>
#include <cstring>

#include "kernels/cpu/instruction_sets.h"
#include "kernels/cpu/rows.h"
#include "plan/processor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantized/loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<decltype(kFloats)> kWords;
constexpr hn::Rebind<uint8_t, decltype(kFloats)> kBytes;  // One for each float.
using Words = hn::Vec<decltype(kWords)>;

// A panel is as wide as the direct kernel's, whose loop takes widened weights.
constexpr int kSumRows = 6, kSumVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kPanelWidth = kSumVectors * kLanes;
constexpr bool kMayHaveQuads = HWY_ARCH_X86 && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2);

// Highway ties VNNI to later extensions that Cascade Lake and Alder Lake lack, so it is written
// out.
template <bool kQuads>
HWY_INLINE Words AddWordProducts(Words sum, Words x, Words w) {
  if constexpr (kQuads) {
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(w.raw));
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(w.raw));
#endif
    return sum;
  }
  const hn::Repartition<int16_t, decltype(kWords)> pairs;
  return hn::Add(sum,
                 hn::WidenMulPairwiseAdd(kWords, hn::BitCast(pairs, x), hn::BitCast(pairs, w)));
}

// Sums wrap around in 32 bits, so only the final ones need fit. `ahead` is prefetched.
template <bool kQuads, int kVectors, int kRows>
HWY_FLATTEN void SumRows(const IntegerPanel& p, int64_t first, const int32_t* ahead,
                         int64_t ahead_step) {
  Words sums[kRows][kVectors];
  const uint8_t* x[kRows];
  Unroll<kRows>([&](auto row) {
    x[row] = p.x.data + (first + row) * p.x.stride;
    Unroll<kVectors>([&](auto v) { sums[row][v] = hn::LoadU(kWords, p.starts + v * kLanes); });
  });
  const int32_t* w = p.weights;
  for (int64_t k = 0, end = 4 * p.words; k < end;
       k += 4, w += kVectors * kLanes, ahead += ahead_step) {
    Words weights[kVectors];
    Unroll<kVectors>([&](auto v) { weights[v] = hn::Load(kWords, w + v * kLanes); });
    __builtin_prefetch(ahead, 0, 2);
    Unroll<kRows>([&](auto row) {
      int32_t word = 0;
      std::memcpy(&word, x[row] + k, sizeof(word));
      const Words input = hn::Set(kWords, word);
      Unroll<kVectors>(
          [&](auto v) { sums[row][v] = AddWordProducts<kQuads>(sums[row][v], input, weights[v]); });
    });
  }
  const OutRows to = p.sums.From(first);
  if (p.zeros != nullptr) {
    Unroll<kRows>([&](auto row) {
      const Words total = hn::Set(kWords, p.row_totals[first + row]);
      Unroll<kVectors>([&](auto v) {
        sums[row][v] =
            hn::Sub(sums[row][v], hn::Mul(total, hn::LoadU(kWords, p.zeros + v * kLanes)));
      });
    });
  }
  Unroll<kRows>([&](auto row) {
    Unroll<kVectors>([&](auto v) {
      hn::StoreU(hn::BitCast(kFloats, sums[row][v]), kFloats,
                 to.data + row * to.stride + v * kLanes);
    });
  });
}

template <bool kQuads, int kRows, int... kIndex>
constexpr auto SumKernels(std::integer_sequence<int, kIndex...>) {
  return std::array{SumRows<kQuads, kIndex + 1, kRows>...};
}

// Each group of rows prefetches its share of the next panel, which follows this one in memory.
template <bool kQuads>
void MultiplyIntegers(const IntegerPanel& p) {
  constexpr auto kWidths = std::make_integer_sequence<int, kSumVectors>();
  static constexpr auto kWhole = SumKernels<kQuads, kSumRows>(kWidths),
                        kPair = SumKernels<kQuads, 2>(kWidths),
                        kSingle = SumKernels<kQuads, 1>(kWidths);
  const int64_t vectors = (p.width + kLanes - 1) / kLanes,
                groups = (p.rows + kSumRows - 1) / kSumRows;
  const int64_t step = (vectors * kLanes + groups - 1) / groups;
  const int32_t* ahead = p.weights + p.words * vectors * kLanes;
  for (int64_t row = 0; row < p.rows;) {
    const int64_t count = p.rows - row >= kSumRows ? kSumRows : std::min<int64_t>(p.rows - row, 2);
    (count == kSumRows ? kWhole
     : count == 2 ? kPair
                  : kSingle)[vectors - 1](p, row, ahead + row / kSumRows * step * p.words, step);
    row += count;
  }
}

template <bool kQuads>
void ToWords(const uint8_t* x, bool is_signed, uint8_t* words, int64_t n) {
  const hn::ScalableTag<std::conditional_t<kQuads, uint8_t, uint16_t>> wide;
  const hn::Rebind<uint8_t, decltype(wide)> narrow;
  auto* to = reinterpret_cast<hn::TFromD<decltype(wide)>*>(words);
  const uint8_t flip = is_signed ? 0x80 : 0;
  constexpr int64_t kStep = hn::MaxLanes(wide);
  int64_t at = 0;
  for (; at + kStep <= n; at += kStep) {
    const auto bytes = hn::Xor(hn::LoadU(narrow, x + at), hn::Set(narrow, flip));
    if constexpr (kQuads) {
      hn::StoreU(bytes, wide, to + at);
    } else {
      hn::StoreU(hn::PromoteTo(wide, bytes), wide, to + at);
    }
  }
  for (; at < n; ++at) to[at] = x[at] ^ flip;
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

HWY_INLINE auto LoadBytes(WholeVector lanes, const uint8_t* row) {
  return hn::LoadU(kBytes, row + lanes.at);
}
HWY_INLINE auto LoadBytes(PartialVector lanes, const uint8_t* row) {
  return hn::LoadN(kBytes, row + lanes.at, lanes.count);
}
HWY_INLINE void StoreBytes(hn::Vec<decltype(kBytes)> bytes, WholeVector lanes, uint8_t* row) {
  hn::StoreU(bytes, kBytes, row + lanes.at);
}
HWY_INLINE void StoreBytes(hn::Vec<decltype(kBytes)> bytes, PartialVector lanes, uint8_t* row) {
  hn::StoreN(bytes, kBytes, row + lanes.at, lanes.count);
}

// Between bytes and their distance from the zero point.
struct Coder {
  explicit HWY_INLINE Coder(ByteCode code)
      : flip(hn::Set(kWords, code.is_signed ? 0x80 : 0)),
        zero(hn::Set(kWords, code.zero)),
        low(Splat(static_cast<float>((code.is_signed ? -128 : 0) - code.zero))),
        high(hn::Add(low, Splat(255))) {}

  HWY_INLINE Vec Load(auto lanes, const uint8_t* row) const {
    return hn::Add(
        hn::ConvertTo(kFloats, hn::Xor(hn::PromoteTo(kWords, LoadBytes(lanes, row)), flip)), low);
  }
  // NaN gives the least number.
  HWY_INLINE Vec Bound(Vec steps) const {
    return hn::IfThenElse(hn::Gt(steps, low), hn::Min(steps, high), low);
  }
  HWY_INLINE void Store(Vec steps, auto lanes, uint8_t* row) const {
    const Vec bounded = Bound(steps);
    // Adding 1.5 * 2^23 rounds to even, and leaves the integer in the low bits.
    const Words rounded = hn::Add(hn::BitCast(kWords, hn::Add(bounded, Splat(0x1.8p23F))), zero);
    StoreBytes(
        hn::TruncateTo(kBytes, hn::BitCast(hn::RebindToUnsigned<decltype(kWords)>(), rounded)),
        lanes, row);
  }

  Words flip, zero;
  Vec low, high;
};

// Calls use(lanes, row, value) with each value, clamped if the activation is a clamp.
HWY_INLINE void ForEachFinished(const Finishing& f, auto use) {
  const ByteCode term_code = f.term_code.value_or(ByteCode());
  const Coder side_coder(f.side_code), term_coder(term_code);
  const Vec term_scale = Splat(term_code.scale), term_inverse = Splat(1 / term_code.scale);
  const Vec side_scale = Splat(f.side_code.scale),
            low = Splat(f.activation == UnaryKind::kRelu || f.activation == UnaryKind::kRelu6
                            ? 0
                            : -INFINITY),
            high = Splat(f.activation == UnaryKind::kRelu6 ? 6 : INFINITY);
  for (int64_t row = 0; row < f.rows; ++row) {
    const float* sums = f.sums.data + row * f.sums.stride;
    ForLanes(f.width, [&](auto lanes) {
      const Vec bias = lanes.Load(f.bias), factor = lanes.Load(f.factors);
      Vec sum = lanes.Load(sums);
      if (f.sums_are_integers) sum = hn::ConvertTo(kFloats, hn::BitCast(kWords, sum));
      Vec value = f.bias_last ? hn::Mul(sum, factor) : hn::MulAdd(sum, factor, bias);
      if (f.term_code)
        value = hn::Mul(hn::Round(term_coder.Bound(hn::Mul(value, term_inverse))), term_scale);
      if (f.side != nullptr) {
        const Vec side =
            f.side_is_bytes
                ? side_coder.Load(lanes, static_cast<const uint8_t*>(f.side) + row * f.stride)
                : lanes.Load(static_cast<const float*>(f.side) + row * f.stride);
        value = hn::MulAdd(side, side_scale, value);
      }
      use(lanes, row, AtMost(AtLeast(f.bias_last ? hn::Add(value, bias) : value, low), high));
    });
  }
}

HWY_FLATTEN void Finish(const Finishing& given) {
  const Finishing f = given;
  const Coder coder(f.y_code);
  const Vec inverse = Splat(1 / f.y_code.scale);
  const auto store = [&](auto lanes, int64_t row, Vec value) {
    coder.Store(hn::Mul(value, inverse), lanes, static_cast<uint8_t*>(f.y) + row * f.stride);
  };
  if (f.y_is_bytes && IsClamp(f.activation)) return ForEachFinished(f, store);
  const OutRows reals = f.y_is_bytes ? f.sums : OutRows{static_cast<float*>(f.y), f.stride};
  ForEachFinished(f, [&](auto lanes, int64_t row, Vec value) {
    lanes.Store(value, reals.data + row * reals.stride);
  });
  if (!IsClamp(f.activation)) Direct().activate(reals, f.rows, f.width, f.activation, f.alpha);
  for (int64_t row = 0; row < f.rows && f.y_is_bytes; ++row)
    ForLanes(f.width,
             [&](auto lanes) { store(lanes, row, lanes.Load(reals.data + row * reals.stride)); });
}

HWY_FLATTEN void Quantize(const float* x, ByteCode code, uint8_t* y, int64_t n) {
  const Coder coder(code);
  ForLanes(n,
           [&](auto lanes) { coder.Store(hn::Div(lanes.Load(x), Splat(code.scale)), lanes, y); });
}

HWY_FLATTEN void Dequantize(const uint8_t* x, ByteCode code, float* y, int64_t n) {
  const Coder coder(code);
  ForLanes(n,
           [&](auto lanes) { lanes.Store(hn::Mul(coder.Load(lanes, x), Splat(code.scale)), y); });
}

void Raise(const uint8_t* x, bool is_signed, uint8_t* y, int64_t n) {
  const hn::CappedTag<uint8_t, 32> bytes;
  constexpr int64_t kStep = hn::MaxLanes(bytes);
  const uint8_t flip = is_signed ? 0x80 : 0;
  const auto flips = hn::Set(bytes, flip);
  int64_t at = 0;
  for (; at + kStep <= n; at += kStep)
    hn::StoreU(hn::Xor(hn::Max(hn::Xor(hn::LoadU(bytes, x + at), flips),
                               hn::Xor(hn::LoadU(bytes, y + at), flips)),
                       flips),
               bytes, y + at);
  for (; at < n; ++at) y[at] = (x[at] ^ flip) > (y[at] ^ flip) ? x[at] : y[at];
}

template <bool kQuads>
constexpr QuantizedLoops kQuantizedTable = {
    kLanes,          kPanelWidth, kQuads ? 4 : 2, MultiplyIntegers<kQuads>,
    ToWords<kQuads>, MultiplyRow, Widen,          Finish,
    Quantize,        Dequantize,  Raise};

}  // namespace

const QuantizedLoops* QuantizedTable() {
  return ThisProcessor().MultipliesBytes(kLanes) ? &kQuantizedTable<kMayHaveQuads>
                                                 : &kQuantizedTable<false>;
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(QuantizedTable);

const QuantizedLoops& Quantized() { return *HWY_DYNAMIC_DISPATCH(QuantizedTable)(); }

}  // namespace grapnel::cpu
#endif
