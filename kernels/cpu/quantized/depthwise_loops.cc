#include "kernels/cpu/quantized/depthwise_loops.h"

#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantized/depthwise_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/convolution/sliding_tile.h"
#include "kernels/cpu/quantized/finishing_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

// The processor interleaves within blocks of 16 bytes, and vector j of the result gets word j of
// each block. So each line's words are first dealt out to the blocks in turn. A last step may write
// up to four vectors past the words.
template <Dot kDot, int kLines>
HWY_FLATTEN void StackLines(std::array<const uint8_t*, 4> lines, uint8_t flip, float* words,
                            int64_t n) {
  static constexpr auto kDealt = [] {
    std::array<int32_t, kLanes> order{};
    for (int i = 0; i < kLanes; ++i) order[i] = i % 4 * (kLanes / 4) + i / 4;
    return order;
  }();
  const hn::Repartition<uint8_t, decltype(kWords)> bytes;
  const hn::Repartition<uint16_t, decltype(kWords)> halves;
  const auto order = hn::SetTableIndices(kWords, kDealt.data());
  const auto stack = [&](int64_t at, auto load) {
    const auto place = [&](int byte) {
      const int line = kDot == Dot::kByteQuads ? byte : byte % 2 == 0 ? byte / 2 : kLines;
      if (line >= kLines) return hn::Zero(bytes);
      const auto flipped = hn::Xor(load(lines[line] + at), hn::Set(bytes, flip));
      return hn::BitCast(bytes, hn::TableLookupLanes(hn::BitCast(kWords, flipped), order));
    };
    const auto store = [&](int vector, auto low, auto high) {
      const auto a = hn::BitCast(halves, low), b = hn::BitCast(halves, high);
      float* to = words + at + vector * kLanes;
      hn::StoreU(hn::BitCast(kFloats, hn::InterleaveLower(halves, a, b)), kFloats, to);
      hn::StoreU(hn::BitCast(kFloats, hn::InterleaveUpper(halves, a, b)), kFloats, to + kLanes);
    };
    const auto a = place(0), b = place(1), c = place(2), d = place(3);
    store(0, hn::InterleaveLower(bytes, a, b), hn::InterleaveLower(bytes, c, d));
    store(2, hn::InterleaveUpper(bytes, a, b), hn::InterleaveUpper(bytes, c, d));
  };
  int64_t at = 0;
  for (; at + 4 * kLanes <= n; at += 4 * kLanes)
    stack(at, [&](const uint8_t* from) { return hn::LoadU(bytes, from); });
  if (at < n) stack(at, [&](const uint8_t* from) { return hn::LoadN(bytes, from, n - at); });
}

// Lines that are null come last.
template <Dot kDot>
void Stack(std::array<const uint8_t*, 4> lines, uint8_t flip, float* words, int64_t n) {
  static constexpr std::array kByCount = {StackLines<kDot, 1>, StackLines<kDot, 2>,
                                          StackLines<kDot, 3>, StackLines<kDot, 4>};
  kByCount[3 - std::ranges::count(lines, nullptr)](lines, flip, words, n);
}

template <Dot kDot, int kTaps, int kStride>
HWY_FLATTEN void SlideOverWords(const StackedLine& given) {
  const StackedLine line = given;
  static constexpr Finishing kUnused{};
  const Finishing& f = line.finishing != nullptr ? *line.finishing : kUnused;
  const FinishingMath math(f);
  const Requantizer results(f);
  const RowsOf<uint8_t> bytes{f.BytesAt(0), f.y_stride};
  ForEachSlidingTile<kTaps, kStride>(line, [&](int64_t first, auto lanes, auto at_edge) {
    SlidingTile<kTaps, kStride, decltype(at_edge)::value> tile(
        line, first, lanes.Load(reinterpret_cast<const float*>(line.first_sums)));
    tile.template AddOwnChannels<kDot>(lanes);
    if (line.finishing == nullptr)
      return tile.ForEachPixel(line.y, [&](Vec& sum, float* y) { lanes.Store(sum, y); });
    // Pixels past the end of the line go to y, which is otherwise unused.
    results.StoreAll<kSlidingPixels>(
        [&](int pixel) {
          return math.ValueOf(FinishingSteps{kYes, kNo, kNo, kNo, kNo}, tile.sums[pixel], 0, lanes);
        },
        lanes,
        [&](int pixel) {
          return tile.Has(pixel) ? bytes.From(first + pixel).data
                                 : reinterpret_cast<uint8_t*>(line.y.data);
        });
  });
}

template <Dot kDot>
IntegerDepthwiseLoops LoopsOfDot(const Geometry::Axis& width) {
  return {Stack<kDot>, ForWindow(width, [](auto taps, auto stride) {
            return &SlideOverWords<kDot, decltype(taps)::value, decltype(stride)::value>;
          })};
}

IntegerDepthwiseLoops PickIntegerDepthwise(const Geometry::Axis& width, Dot dot) {
  constexpr Dot kQuads = kMayHaveVnni ? Dot::kByteQuads : Dot::kInt16Pairs;
  return dot == Dot::kByteQuads ? LoopsOfDot<kQuads>(width) : LoopsOfDot<Dot::kInt16Pairs>(width);
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(PickIntegerDepthwise);
IntegerDepthwiseLoops IntegerDepthwiseLoopsFor(const Geometry::Axis& width, Dot dot) {
  return HWY_DYNAMIC_DISPATCH(PickIntegerDepthwise)(width, dot);
}

}  // namespace grapnel::cpu
#endif
