#include "kernels/cpu/convolution/sliding_loops.h"

#include "kernels/cpu/vector/instruction_sets.h"
#include "kernels/cpu/vector/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/convolution/sliding_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/convolution/sliding_tile.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

// A group's size is a power of two. So a vector lies within one group, or holds whole groups and
// finds all their inputs in its own lanes.
template <Reach kReach>
HWY_INLINE void AddGroups(const FloatLine& line, auto& tile, auto lanes) {
  const int64_t size = line.group_size;
  const Words starts = hn::And(hn::Iota(kWords, 0), hn::Set(kWords, static_cast<int32_t>(-size)));
  const auto add = [&](auto& to, int64_t row, int64_t input) {
    const float* weights = line.weights.data + input * kGroupedChannels + lanes.at;
    const auto picks = hn::IndicesFromVec(
        kFloats, hn::Add(starts, hn::Set(kWords, static_cast<int32_t>(input % kLanes))));
    to.template AddTaps<Dot::kFloats>(
        row, [&](int64_t tap) { return hn::Load(kFloats, weights + tap * line.weights.stride); },
        [&](const float* pixel) {
          return kReach == Reach::kPicked ? hn::TableLookupLanes(lanes.Load(pixel), picks)
                                          : Splat(pixel[(lanes.at & -size) + input]);
        });
  };
  // Seven sums cannot hide the latency of their multiply-adds. AVX-512 has the registers for seven
  // more, which take the odd inputs.
  auto odd = tile;
  for (int64_t row = 0; row < line.tap_rows; ++row) {
#pragma GCC unroll 1
    for (int64_t input = 0; input < size; input += 2)
      add(tile, row, input), add(kLanes == 16 ? odd : tile, row, input + 1);
  }
  Unroll<kSlidingPixels>([&](auto i) { tile.sums[i] = hn::Add(tile.sums[i], odd.sums[i]); });
}

template <Reach kReach, int kTaps, int kStride>
HWY_FLATTEN void Slide(const FloatLine& given) {
  const FloatLine line = given;
  const Clamp clamp(line.activation);
  ForEachSlidingTile<kTaps, kStride>(line, [&](int64_t first, auto lanes, auto at_edge) {
    SlidingTile<kTaps, kStride, decltype(at_edge)::value> tile(line, first, Splat(0));
    if constexpr (kReach == Reach::kOwn) {
      tile.template AddOwnChannels<Dot::kFloats>(lanes);
    } else {
      AddGroups<kReach>(line, tile, lanes);
    }
    Vec bias = lanes.Load(line.bias);
    if (line.side.data != nullptr) {
      const Vec early_bias = line.bias_last ? Splat(0) : std::exchange(bias, Splat(0));
      tile.ForEachPixel(line.side, [&](Vec& sum, const float* side) {
        sum = hn::MulAdd(lanes.Load(side), Splat(line.side_scale), hn::Add(sum, early_bias));
      });
    }
    tile.ForEachPixel(line.y,
                      [&](Vec& sum, float* y) { lanes.Store(clamp(hn::Add(sum, bias)), y); });
  });
  if (!IsClamp(line.activation))
    Rows().activate(line.activation, line.alpha, line.y, line.output_width, line.channels);
}

SlidingLoop PickSlidingLoop(const Geometry& geometry) {
  const int64_t group_size = geometry.in_channels / geometry.groups;
  return ForWindow(geometry.axes[2], [&](auto taps, auto stride) -> SlidingLoop {
    constexpr int kStride = decltype(stride)::value;
    return group_size == 1       ? Slide<Reach::kOwn, decltype(taps)::value, kStride>
           : group_size < kLanes ? Slide<Reach::kPicked, 3, kStride>
                                 : Slide<Reach::kBroadcast, 3, kStride>;
  });
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(PickSlidingLoop);
SlidingLoop SlidingLoopFor(const Geometry& geometry) {
  return HWY_DYNAMIC_DISPATCH(PickSlidingLoop)(geometry);
}

}  // namespace grapnel::cpu
#endif
