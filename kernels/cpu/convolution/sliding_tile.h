// The tile of the loops that slide along a line of the image: a vector of channels for each of
// seven neighbouring pixels. Highway includes this once per instruction set.
#if defined(GRAPNEL_KERNELS_CPU_CONVOLUTION_SLIDING_TILE_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPNEL_KERNELS_CPU_CONVOLUTION_SLIDING_TILE_H_
#undef GRAPNEL_KERNELS_CPU_CONVOLUTION_SLIDING_TILE_H_
#else
#define GRAPNEL_KERNELS_CPU_CONVOLUTION_SLIDING_TILE_H_
#endif

#include <algorithm>

#include "hwy/highway.h"
#include "kernels/cpu/convolution/sliding_loops.h"
#include "kernels/cpu/products/tile_step.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

constexpr int kSlidingPixels = BlockPlan::kPixelsAtOnce;

template <int kTaps, int kStride, bool kAtEdge>
class SlidingTile {
 public:
  static constexpr int kColumns = (kSlidingPixels - 1) * kStride + kTaps;

  HWY_INLINE SlidingTile(const SlidingLine& line, int64_t first_pixel, Vec first_sum)
      : line_(line), first_(first_pixel), origin_(first_pixel * kStride - line.before) {
    Unroll<kSlidingPixels>([&](auto pixel) { sums[pixel] = first_sum; });
  }

  // Adds one row of taps. Each input is loaded once, by input_at(its pixel's first word), for all
  // the outputs that read it.
  template <Dot kDot>
  HWY_INLINE void AddTaps(int64_t row, auto weights_at, auto input_at) {
    Vec weights[kTaps];
    Unroll<kTaps>([&](auto tap) { weights[tap] = weights_at(row * kTaps + tap); });
    const int64_t stride = line_.x_stride, inside_from = -origin_,
                  inside_to = line_.input_width - origin_;
    const float* x = line_.x[row] + std::max<int64_t>(origin_, 0) * stride;
    Unroll<kColumns>([&](auto column) {
      if (kAtEdge && ((column < kTaps - 1 && column < inside_from) || column >= inside_to)) return;
      Vec input = input_at(std::exchange(x, x + stride));
      KeepInRegister(input);
      Unroll<kTaps>([&](auto tap) {
        constexpr int kFrom = column - tap;
        if constexpr (kFrom >= 0 && kFrom % kStride == 0 && kFrom / kStride < kSlidingPixels)
          sums[kFrom / kStride] = AddProduct<kDot>(sums[kFrom / kStride], input, weights[tap]);
      });
    });
  }

  // Adds all the taps of a depthwise filter.
  template <Dot kDot>
  HWY_INLINE void AddOwnChannels(auto lanes) {
    for (int64_t row = 0; row < line_.tap_rows; ++row) {
      AddTaps<kDot>(
          row,
          [&](int64_t tap) { return lanes.Load(line_.weights.data + tap * line_.weights.stride); },
          [&](const float* pixel) { return lanes.Load(pixel); });
    }
  }

  HWY_INLINE bool Has(int pixel) const { return !kAtEdge || first_ + pixel < line_.output_width; }
  // Calls body(sum, the pixel's row) for each pixel that the line has.
  HWY_INLINE void ForEachPixel(auto rows, auto body) {
    auto* at = rows.data + first_ * rows.stride;
    Unroll<kSlidingPixels>([&](auto pixel) {
      if (Has(pixel)) body(sums[pixel], at + pixel * rows.stride);
    });
  }

  Vec sums[kSlidingPixels];

 private:
  const SlidingLine& line_;
  int64_t first_, origin_;
};

// Calls visit(first pixel, lanes, whether it meets an end of the line) for each tile. The last is
// usable as a constant.
template <int kTaps, int kStride>
HWY_INLINE void ForEachSlidingTile(const SlidingLine& line, auto visit) {
  for (int64_t first = 0; first < line.output_width; first += kSlidingPixels) {
    const int64_t origin = first * kStride - line.before;
    if (origin >= 0 && first + kSlidingPixels <= line.output_width &&
        origin + SlidingTile<kTaps, kStride, false>::kColumns <= line.input_width) {
      ForLanes(line.channels, [&](auto lanes) { visit(first, lanes, std::false_type()); });
    } else {
      ForLanes(line.channels, [&](auto lanes) { visit(first, lanes, std::true_type()); });
    }
  }
}

// pick(taps, stride), with both usable as constants.
HWY_INLINE auto ForWindow(const Geometry::Axis& width, auto pick) {
  const auto with = [&]<int kTaps>() {
    constexpr std::integral_constant<int, kTaps> kSize;
    return width.stride == 1 ? pick(kSize, std::integral_constant<int, 1>())
                             : pick(kSize, std::integral_constant<int, 2>());
  };
  return width.size == 3   ? with.template operator()<3>()
         : width.size == 5 ? with.template operator()<5>()
                           : with.template operator()<7>();
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRAPNEL_KERNELS_CPU_CONVOLUTION_SLIDING_TILE_H_
