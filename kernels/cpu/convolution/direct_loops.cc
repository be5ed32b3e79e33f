#include "kernels/cpu/convolution/direct_loops.h"

#include <algorithm>
#include <cmath>

#include "absl/types/span.h"
#include "plan/convolution/panels.h"

#define GRAPNEL_WANTS_BF16
#include "kernels/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/convolution/direct_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

// Sums, a row of weights and an input fill the registers: six rows of four vectors with AVX-512,
// and four rows of three with AVX2, which loads less than six rows of two. The baseline is too old
// to tune for, and takes the shape of AVX-512 so that any host tests that shape.
constexpr int kProductRows = DirectPlan::kPixelsAtOnce;
constexpr int kPanelVectors = PanelLayout::WidestPanel(kLanes) / kLanes;
constexpr int MostRows(int vectors) { return kLanes == 8 && vectors == 3 ? 4 : kProductRows; }
constexpr int kDepthwisePixels = BlockPlan::kPixelsAtOnce;

// Relu and Relu6 are applied to sums in registers, and other activations in a pass afterwards.
struct Clamp {
  explicit HWY_INLINE Clamp(UnaryKind kind)
      : low(Splat(kind == UnaryKind::kRelu || kind == UnaryKind::kRelu6 ? 0 : -INFINITY)),
        high(Splat(kind == UnaryKind::kRelu6 ? 6 : INFINITY)) {}
  HWY_INLINE Vec operator()(Vec x) const { return AtMost(AtLeast(x, low), high); }
  Vec low, high;
};

HWY_NOINLINE HWY_FLATTEN void Activate(OutRows y, int64_t rows, int64_t n, UnaryKind activation,
                                       float alpha) {
  if (y.stride == n) n *= std::exchange(rows, 1);
  WithActivation(activation, alpha, [=](auto f) {
    for (float *row = y.data, *end = row + rows * y.stride; row != end; row += y.stride)
      ForLanes(n, [=](auto lanes) { lanes.Store(f(lanes.Load(row)), row); });
  });
}

HWY_INLINE void ActivateUnlessClamped(OutRows y, int64_t rows, int64_t n, UnaryKind activation,
                                      float alpha) {
  if (!IsClamp(activation)) Activate(y, rows, n, activation, alpha);
}

template <bool kBf16>
HWY_INLINE Vec AddProduct(Vec sum, Vec x, Vec w) {
  if constexpr (kBf16) {
    const hn::Repartition<hwy::bfloat16_t, decltype(kFloats)> pairs;
#if HWY_NATIVE_DOT_BF16
    Vec unused = Splat(0);
    return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(pairs, x), hn::BitCast(pairs, w), sum,
                                         unused);
#else
    return hn::Add(sum,
                   hn::WidenMulPairwiseAdd(kFloats, hn::BitCast(pairs, x), hn::BitCast(pairs, w)));
#endif
  }
  return hn::MulAdd(x, w, sum);
}

// Calls step(k, row k of the weights) along the depth, while it prefetches from `next` onwards.
template <int64_t kWidth>
HWY_INLINE void WalkDepth(int64_t depth, const float* w, const float* next, int64_t next_step,
                          auto step) {
  int64_t k = 0;
  if constexpr (HWY_TARGET != HWY_AVX2) {
#pragma GCC unroll 4
    for (; k < depth; ++k, w += kWidth, next += next_step) {
      __builtin_prefetch(next, 0, 2);
      step(k, w);
    }
  } else {
#pragma GCC unroll 1
    for (; k < depth % 4; ++k, w += kWidth) step(k, w);
    // Loads are scarce here, so one prefetch serves four steps where they cover at most a line.
    for (; k < depth; k += 4, w += 4 * kWidth, next += 4 * next_step) {
      __builtin_prefetch(next, 0, 2);
      if (next_step > 4) [[unlikely]]
        Unroll<3>([&](auto i) { __builtin_prefetch(next + (i + 1) * next_step, 0, 2); });
      Unroll<4>([&](auto i) { step(k + i, w + i * kWidth); });
    }
  }
}

// With AVX2 no register is spare, and GCC's usual way of assigning them spills some of the sums.
#undef GRAPNEL_USES_EVERY_REGISTER
#if HWY_COMPILER_GCC_ACTUAL && HWY_TARGET == HWY_AVX2
#define GRAPNEL_USES_EVERY_REGISTER __attribute__((optimize("ira-algorithm=priority")))
#else
#define GRAPNEL_USES_EVERY_REGISTER
#endif

// Takes `groups` groups of kRows rows, and moves `p` and `ahead` past them.
template <bool kBf16, int kVectors, int kRows>
GRAPNEL_USES_EVERY_REGISTER HWY_FLATTEN void MultiplyGroups(PanelProduct& p, int64_t groups,
                                                            const float*& ahead,
                                                            int64_t ahead_step) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const absl::Span<Addend> addends(p.addends.data(), p.addend_count);
  const auto prefetch = [](auto rows) {
    Unroll<kRows>([&](auto row) {
      for (int64_t line = 0; line < kWidth; line += 16)
        __builtin_prefetch(rows.data + row * rows.stride + line);
    });
  };
  for (; groups > 0; --groups) {
    Vec sums[kRows][kVectors];
    const float* x[kRows];
    Unroll<kRows>([&](auto row) {
      x[row] = p.x.data + row * p.x.stride;
      Unroll<kVectors>([&](auto v) { sums[row][v] = Splat(0); });
    });
    prefetch(p.y);
    for (const Addend& addend : addends) {
      if (addend.rows.stride != 0) prefetch(addend.rows);
    }
    const auto add_products = [&](int64_t k, const float* w) {
      Vec weights[kVectors];
      Unroll<kVectors>([&](auto v) { weights[v] = hn::Load(kFloats, w + v * kLanes); });
      Unroll<kRows>([&](auto row) {
        const Vec input = Splat(x[row][k]);
        Unroll<kVectors>(
            [&](auto v) { sums[row][v] = AddProduct<kBf16>(sums[row][v], input, weights[v]); });
      });
    };
    WalkDepth<kWidth>(p.depth, p.weights, ahead, ahead_step, add_products);
    ahead += p.depth * ahead_step;

    const OutRows y = p.y;
    const auto finish = [&](auto last) {
      const auto each = [&](auto body) {
        Unroll<kRows>([&](auto row) {
          Unroll<kVectors - 1>([&](auto v) { body(sums[row][v], row, WholeVector{v * kLanes}); });
          body(sums[row][kVectors - 1], row, last);
        });
      };
      for (Addend& addend : addends) {
        const InRows rows = addend.rows;
        const Vec scale = Splat(addend.scale);
        each([&](Vec& sum, int row, auto lanes) {
          sum = hn::MulAdd(lanes.Load(rows.data + row * rows.stride), scale, sum);
        });
        addend.rows.data += kRows * rows.stride;
      }
      if (p.activation == UnaryKind::kRelu || p.activation == UnaryKind::kRelu6)
        each([](Vec& sum, int, auto) { sum = Relu(sum); });
      if (p.activation == UnaryKind::kRelu6)
        each([](Vec& sum, int, auto) { sum = AtMost(sum, 6); });
      each([&](Vec& sum, int row, auto lanes) { lanes.Store(sum, y.data + row * y.stride); });
    };
    constexpr int64_t kLast = kWidth - kLanes;
    p.width == kWidth ? finish(WholeVector{kLast})
                      : finish(PartialVector{kLast, static_cast<size_t>(p.width - kLast)});
    p.x = p.x.From(kRows);
    p.y = y.From(kRows);
  }
}

template <bool kBf16, int... kIndex>
constexpr auto GroupKernels(std::integer_sequence<int, kIndex...>) {
  return std::array{
      MultiplyGroups<kBf16, kIndex / kProductRows + 1,
                     std::min(kIndex % kProductRows + 1, MostRows(kIndex / kProductRows + 1))>...};
}

template <bool kBf16>
void Multiply(const PanelProduct& product) {
  static constexpr auto kKernels =
      GroupKernels<kBf16>(std::make_integer_sequence<int, kPanelVectors * kProductRows>());
  const auto count = static_cast<uint32_t>(product.rows),
             vectors = static_cast<uint32_t>((product.width + kLanes - 1) / kLanes);
  // Even groups, since a short one could not hide the latency of its multiply-adds.
  constexpr uint32_t kWidestRows = MostRows(kPanelVectors);
  const uint32_t groups = vectors == kPanelVectors ? (count + kWidestRows - 1) / kWidestRows
                                                   : (count + kProductRows - 1) / kProductRows,
                 rows = count / groups, longer = count % groups;
  // Each group prefetches its share of the next panel, so that memory is never idle.
  const float* ahead = product.next_weights;
  const int64_t step = (vectors * uint32_t{kLanes} + groups - 1) / groups;
  PanelProduct rest = product;
  if (longer > 0) kKernels[(vectors - 1) * kProductRows + rows](rest, longer, ahead, step);
  kKernels[(vectors - 1) * kProductRows + rows - 1](rest, groups - longer, ahead, step);
  ActivateUnlessClamped(product.y, product.rows, product.width, product.activation, product.alpha);
}

// Each input is loaded once for all the outputs that read it.
template <int kTaps, int kStride, bool kAtEdge>
HWY_INLINE void DepthwiseTile(const DepthwiseRow& row, int64_t first, auto lanes) {
  constexpr int kColumns = (kDepthwisePixels - 1) * kStride + kTaps;
  const int64_t origin = first * kStride - row.before, stride = row.x_stride;
  const int64_t inside_from = -origin, inside_to = row.input_width - origin;
  Vec sums[kDepthwisePixels];
  Unroll<kDepthwisePixels>([&](auto pixel) { sums[pixel] = Splat(0); });
  const float* w = row.weights.data;
  for (int64_t i = 0; i < row.tap_rows; ++i) {
    Vec weights[kTaps];
    Unroll<kTaps>(
        [&](auto tap) { weights[tap] = lanes.Load(std::exchange(w, w + row.weights.stride)); });
    const float* x = row.x[i] + std::max<int64_t>(origin, 0) * stride;
    Unroll<kColumns>([&](auto column) {
      if (kAtEdge && ((column < kTaps - 1 && column < inside_from) || column >= inside_to)) return;
      Vec input = lanes.Load(x);
      KeepInRegister(input);
      x += stride;
      Unroll<kTaps>([&](auto tap) {
        constexpr int kFrom = column - tap;
        if constexpr (kFrom >= 0 && kFrom % kStride == 0 && kFrom / kStride < kDepthwisePixels)
          sums[kFrom / kStride] = hn::MulAdd(input, weights[tap], sums[kFrom / kStride]);
      });
    });
  }
  const Clamp clamp(row.activation);
  const Vec bias = lanes.Load(row.bias);
  float* y = row.y.data + first * row.y.stride;
  Unroll<kDepthwisePixels>([&](auto pixel) {
    if (!kAtEdge || first + pixel < row.output_width)
      lanes.Store(clamp(hn::Add(sums[pixel], bias)), y + pixel * row.y.stride);
  });
}

template <int kTaps, int kStride>
HWY_FLATTEN void Depthwise(const DepthwiseRow& given) {
  const DepthwiseRow row = given;
  for (int64_t first = 0; first < row.output_width; first += kDepthwisePixels) {
    const int64_t origin = first * kStride - row.before;
    if (origin >= 0 &&
        origin + int64_t{kDepthwisePixels - 1} * kStride + kTaps <= row.input_width) {
      ForLanes(row.channels,
               [&](auto lanes) { DepthwiseTile<kTaps, kStride, false>(row, first, lanes); });
    } else {
      ForLanes(row.channels,
               [&](auto lanes) { DepthwiseTile<kTaps, kStride, true>(row, first, lanes); });
    }
  }
  ActivateUnlessClamped(row.y, row.output_width, row.channels, row.activation, row.alpha);
}

void Copy(InRows x, OutRows y, int64_t rows, int64_t n) {
  for (; rows > 0; --rows, x.data += x.stride, y.data += y.stride) {
    const auto copy = [&](auto lanes) { lanes.Store(lanes.Load(x.data), y.data); };
    if (n < kLanes) {
      copy(PartialVector{0, static_cast<size_t>(n)});
      continue;
    }
    // Overlapping the last vector is faster than masking it.
    for (int64_t at = 0; at < n - kLanes; at += kLanes) copy(WholeVector{at});
    copy(WholeVector{n - kLanes});
  }
}

void Narrow(InRows x, OutRows y, int64_t rows, int64_t n) {
  const hn::Rebind<hwy::bfloat16_t, decltype(kFloats)> halves;
  for (; rows > 0; --rows, x.data += x.stride, y.data += y.stride) {
    auto* to = reinterpret_cast<hwy::bfloat16_t*>(y.data);
    int64_t at = 0;
    for (; at + kLanes <= n; at += kLanes)
      hn::StoreU(hn::DemoteTo(halves, hn::LoadU(kFloats, x.data + at)), halves, to + at);
    if (at < n)
      hn::StoreN(hn::DemoteTo(halves, hn::LoadN(kFloats, x.data + at, n - at)), halves, to + at,
                 n + n % 2 - at);
  }
}

HWY_FLATTEN void ScaleAndShift(InRows x, OutRows y, int64_t rows, int64_t n, const float* scale,
                               const float* bias, UnaryKind activation, float alpha) {
  const Clamp clamp(activation);
  for (int64_t row = 0; row < rows; ++row) {
    ForLanes(n, [&](auto lanes) {
      lanes.Store(clamp(hn::MulAdd(lanes.Load(x.data + row * x.stride), lanes.Load(scale),
                                   lanes.Load(bias))),
                  y.data + row * y.stride);
    });
  }
  ActivateUnlessClamped(y, rows, n, activation, alpha);
}

const DirectLoops* DirectTable() {
  static constexpr DirectLoops kTable = {kLanes,
                                         kPanelVectors * kLanes,
                                         Multiply<false>,
                                         Multiply<true>,
                                         {{{Depthwise<3, 1>, Depthwise<3, 2>},
                                           {Depthwise<5, 1>, Depthwise<5, 2>},
                                           {Depthwise<7, 1>, Depthwise<7, 2>}}},
                                         Copy,
                                         Narrow,
                                         ScaleAndShift,
                                         Activate};
  return &kTable;
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(DirectTable);
const DirectLoops& Direct() { return *HWY_DYNAMIC_DISPATCH(DirectTable)(); }

}  // namespace grapnel::cpu
#endif
