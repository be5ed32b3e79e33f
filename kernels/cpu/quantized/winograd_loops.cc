#include "kernels/cpu/quantized/winograd_loops.h"

#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantized/winograd_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {
namespace {

// Row `kRow` of B' times a line of four.
template <int kRow>
HWY_INLINE auto InputPoint(auto at) {
  if constexpr (kRow == 0) return hn::Sub(at(0), at(2));
  if constexpr (kRow == 1) return hn::Add(at(1), at(2));
  if constexpr (kRow == 2) return hn::Sub(at(2), at(1));
  if constexpr (kRow == 3) return hn::Sub(at(1), at(3));
}

HWY_FLATTEN void TransformInputs(const std::array<const uint8_t*, 16>& pixels, int64_t channels,
                                 ByteCode code, OutRows points) {
  const hn::ScalableTag<int16_t> shorts;
  const hn::Rebind<uint8_t, decltype(shorts)> bytes;
  constexpr int64_t kCount = hn::MaxLanes(shorts);
  const auto flip = hn::Set(bytes, code.is_signed ? 0x80 : 0);
  // Only one row of B' does not sum to zero, so the zero point cancels in all points but one.
  const auto zeros =
      hn::Set(shorts, static_cast<int16_t>(4 * (code.zero + (code.is_signed ? 128 : 0))));
  const auto transform = [&](int64_t at, auto load) {
    hn::Vec<decltype(shorts)> lines[4][4];
    Unroll<4>([&](auto y) {
      hn::Vec<decltype(shorts)> line[4];
      Unroll<4>([&](auto x) {
        line[x] = hn::PromoteTo(shorts, hn::Xor(load(pixels[4 * y + x] + at), flip));
      });
      Unroll<4>([&](auto x) { lines[y][x] = InputPoint<x>([&](int i) { return line[i]; }); });
    });
    Unroll<16>([&](auto point) {
      auto value = InputPoint<point / 4>([&](int i) { return lines[i][point % 4]; });
      if (point == 5) value = hn::Sub(value, zeros);
      hn::StoreU(value, shorts, reinterpret_cast<int16_t*>(points.From(point).data) + at);
    });
  };
  int64_t at = 0;
  for (; at + kCount <= channels; at += kCount)
    transform(at, [&](const uint8_t* from) { return hn::LoadU(bytes, from); });
  if (at < channels)
    transform(at, [&](const uint8_t* from) { return hn::LoadN(bytes, from, channels - at); });
}

// Row `kRow` of A' times a line of four.
template <int kRow>
HWY_INLINE auto OutputPixel(auto at) {
  return kRow == 0 ? hn::Add(hn::Add(at(0), at(1)), at(2)) : hn::Sub(hn::Sub(at(1), at(2)), at(3));
}

HWY_FLATTEN void TransformSums(InRows points, int64_t channels, OutRows upper, OutRows lower) {
  for (int64_t at = 0; at < channels; at += kLanes) {
    hn::Vec<decltype(kWords)> lines[4][2];
    Unroll<8>([&](auto i) {
      lines[i / 2][i % 2] = OutputPixel<i % 2>([&](int x) {
        return hn::BitCast(kWords,
                           hn::LoadU(kFloats, points.data + (i / 2 * 4 + x) * points.stride + at));
      });
    });
    Unroll<4>([&](auto i) {
      const auto sums = OutputPixel<i / 2>([&](int y) { return lines[y][i % 2]; });
      hn::StoreU(hn::BitCast(kFloats, hn::ShiftRight<2>(sums)), kFloats,
                 (i < 2 ? upper : lower).From(i % 2, at).data);
    });
  }
}

const IntegerWinogradLoops* IntegerWinogradTable() {
  static constexpr IntegerWinogradLoops kTable = {TransformInputs, TransformSums};
  return &kTable;
}

}  // namespace
}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(IntegerWinogradTable);

const IntegerWinogradLoops& IntegerWinograd() {
  return *HWY_DYNAMIC_DISPATCH(IntegerWinogradTable)();
}

}  // namespace grapnel::cpu
#endif
