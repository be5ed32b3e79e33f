#include "kernels/cpu/convolution/depthwise_loops.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/vector/instruction_sets.h"
#include "kernels/cpu/vector/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/convolution/depthwise_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/quantized/finishing_math.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

constexpr int kDepthwisePixels = BlockPlan::kPixelsAtOnce;

// What a row of bytes needs beyond one of floats.
struct ByteMath {
  HWY_INLINE ByteMath(const DepthwiseRow& row, const Finishing& f)
      : inputs(row.zero, row.is_signed), math(f), results(f), y{f.BytesAt(0), f.y_stride} {}

  ByteReader inputs;
  FinishingMath math;
  Requantizer results;
  RowsOf<uint8_t> y;
};

// Each input is loaded once for all the outputs that read it.
template <typename Element, int kTaps, int kStride, bool kAtEdge>
HWY_INLINE void DepthwiseTile(const DepthwiseRow& row, const ByteMath& bytes, const Clamp& clamp,
                              int64_t first, auto lanes) {
  constexpr bool kReadsBytes = sizeof(Element) == 1;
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
    const Element* x =
        static_cast<const Element*>(row.x[i]) + std::max<int64_t>(origin, 0) * stride;
    Unroll<kColumns>([&](auto column) {
      if (kAtEdge && ((column < kTaps - 1 && column < inside_from) || column >= inside_to)) return;
      Vec input;
      if constexpr (kReadsBytes) {
        input = bytes.inputs.Load(lanes, x);
      } else {
        input = lanes.Load(x);
      }
      KeepInRegister(input);
      x += stride;
      Unroll<kTaps>([&](auto tap) {
        constexpr int kFrom = column - tap;
        if constexpr (kFrom >= 0 && kFrom % kStride == 0 && kFrom / kStride < kDepthwisePixels)
          sums[kFrom / kStride] = hn::MulAdd(input, weights[tap], sums[kFrom / kStride]);
      });
    });
  }
  const auto each_pixel = [&](auto rows, auto body) {
    auto* at = rows.data + first * rows.stride;
    Unroll<kDepthwisePixels>([&](auto pixel) {
      if (!kAtEdge || first + pixel < row.output_width) body(sums[pixel], at + pixel * rows.stride);
    });
  };
  if constexpr (kReadsBytes) {
    if (row.finishing == nullptr)
      return each_pixel(row.y, [&](Vec& sum, float* y) { lanes.Store(sum, y); });
    // Pixels past the end of the row go to y, which is otherwise unused.
    bytes.results.StoreAll<kDepthwisePixels>(
        [&](int pixel) {
          return bytes.math.ValueOf(FinishingSteps{kNo, kNo, kNo, kNo, kNo}, sums[pixel], 0, lanes);
        },
        lanes,
        [&](int pixel) {
          return !kAtEdge || first + pixel < row.output_width
                     ? bytes.y.From(first + pixel).data
                     : reinterpret_cast<uint8_t*>(row.y.data);
        });
  } else {
    Vec bias = lanes.Load(row.bias);
    if (row.side.data != nullptr) {
      const Vec early_bias = row.bias_last ? Splat(0) : std::exchange(bias, Splat(0));
      each_pixel(row.side, [&](Vec& sum, const float* side) {
        sum = hn::MulAdd(lanes.Load(side), Splat(row.side_scale), hn::Add(sum, early_bias));
      });
    }
    each_pixel(row.y, [&](Vec& sum, float* y) { lanes.Store(clamp(hn::Add(sum, bias)), y); });
  }
}

template <typename Element, int kTaps, int kStride>
HWY_FLATTEN void Depthwise(const DepthwiseRow& given) {
  const DepthwiseRow row = given;
  static constexpr Finishing kUnused{};
  const ByteMath bytes(row, sizeof(Element) == 1 && row.finishing ? *row.finishing : kUnused);
  const Clamp clamp(row.activation);
  for (int64_t first = 0; first < row.output_width; first += kDepthwisePixels) {
    const int64_t origin = first * kStride - row.before;
    if (origin >= 0 && first + kDepthwisePixels <= row.output_width &&
        origin + int64_t{kDepthwisePixels - 1} * kStride + kTaps <= row.input_width) {
      ForLanes(row.channels, [&](auto lanes) {
        DepthwiseTile<Element, kTaps, kStride, false>(row, bytes, clamp, first, lanes);
      });
    } else {
      ForLanes(row.channels, [&](auto lanes) {
        DepthwiseTile<Element, kTaps, kStride, true>(row, bytes, clamp, first, lanes);
      });
    }
  }
  if (!IsClamp(row.activation))
    Rows().activate(row.activation, row.alpha, row.y, row.output_width, row.channels);
}

template <typename Element>
constexpr std::array<DepthwiseLoop, 6> kDepthwiseLoops = {
    Depthwise<Element, 3, 1>, Depthwise<Element, 3, 2>, Depthwise<Element, 5, 1>,
    Depthwise<Element, 5, 2>, Depthwise<Element, 7, 1>, Depthwise<Element, 7, 2>};

DepthwiseLoop DepthwiseAt(size_t index, bool reads_bytes) {
  return (reads_bytes ? kDepthwiseLoops<uint8_t> : kDepthwiseLoops<float>)[index];
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(DepthwiseAt);
DepthwiseLoop DepthwiseLoopFor(const Geometry::Axis& width, bool reads_bytes) {
  return HWY_DYNAMIC_DISPATCH(DepthwiseAt)(width.size - 3 + width.stride - 1, reads_bytes);
}

}  // namespace grapnel::cpu
#endif
