#include "kernels/cpu/products/staging.h"

#include <algorithm>
#include <array>
#include <utility>

#define GRAPNEL_WANTS_BF16
#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/staging.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

void Copy(InRows x, OutRows y, int64_t rows, int64_t n) {
  if (x.stride == n && y.stride == n) n *= std::exchange(rows, 1);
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

// Gives each pixel of three colours two words. The result is how many pixels it has done.
HWY_INLINE int64_t NarrowColours(const float* x, float* y, int64_t pixels) {
  static constexpr auto kColours = [] {
    std::array<int32_t, kLanes> order{};
    for (int i = 0; i < kLanes; ++i) order[i] = i / 4 * 3 + i % 4;
    return order;
  }();
  const auto order = hn::SetTableIndices(kFloats, kColours.data());
  const auto is_padding = hn::RebindMask(
      kFloats, hn::Eq(hn::And(hn::Iota(kWords, 0), hn::Set(kWords, 3)), hn::Set(kWords, 3)));
  int64_t done = 0;
  for (; 3 * done + kLanes <= 3 * pixels; done += kLanes / 4) {
    const Vec spread = hn::TableLookupLanes(hn::LoadU(kFloats, x + 3 * done), order);
    WholeVector{0}.StoreBf16(hn::IfThenZeroElse(is_padding, spread), y + 2 * done);
  }
  return done;
}

HWY_FLATTEN void Narrow(InRows x, OutRows y, int64_t rows, int64_t n) {
  if (kLanes >= 4 && n == 3 && x.stride == 3 && y.stride == 2) {
    const int64_t done = NarrowColours(x.data, y.data, rows);
    x = x.From(done), y = y.From(done), rows -= done;
  }
  if (x.stride == n && 2 * y.stride == n) n *= std::exchange(rows, 1);
  for (; rows > 0; --rows, x.data += x.stride, y.data += y.stride)
    ForLanes(n, [&](auto lanes) { lanes.StoreBf16(lanes.Load(x.data, 0), y.data); });
}

HWY_FLATTEN void NarrowPairs(float* x, int64_t rows, int64_t n) {
  const auto bits = [](const float* at) {
    const hn::Rebind<uint16_t, decltype(kFloats)> shorts;
    return hn::PromoteTo(kWords,
                         hn::BitCast(shorts, hn::DemoteTo(kHalves, hn::LoadU(kFloats, at))));
  };
  for (int64_t row = 0; row < rows; row += 2) {
    for (int64_t at = 0; at < n; at += kLanes) {
      auto words = bits(x + row * n + at);
      if (row + 1 < rows) words = hn::Or(words, hn::ShiftLeft<16>(bits(x + (row + 1) * n + at)));
      hn::StoreU(hn::BitCast(kFloats, words), kFloats, x + row / 2 * n + at);
    }
  }
}

// Widens each byte to an `Element`, kStep at a time. Only the last steps must take care not to read
// past the end, so short rows need no masks.
template <typename Element, size_t kStep>
HWY_INLINE void WidenBytes(RowsOf<const uint8_t> x, uint8_t flip, OutRows y, int64_t rows,
                           int64_t n) {
  const hn::CappedTag<Element, kStep> wide;
  const hn::Rebind<uint8_t, decltype(wide)> narrow;
  constexpr int64_t kCount = hn::MaxLanes(wide);
  for (int64_t left = (rows - 1) * x.stride + n; rows > 0;
       --rows, left -= x.stride, x.data += x.stride, y.data += y.stride) {
    auto* to = reinterpret_cast<Element*>(y.data);
    for (int64_t at = 0; at < n; at += kCount) {
      const auto bytes = hn::Xor(at + kCount <= left ? hn::LoadU(narrow, x.data + at)
                                                     : hn::LoadN(narrow, x.data + at, n - at),
                                 hn::Set(narrow, flip));
      if constexpr (sizeof(Element) == 1) {
        hn::StoreU(bytes, wide, to + at);
      } else {
        hn::StoreU(hn::PromoteTo(wide, bytes), wide, to + at);
      }
    }
  }
}

// Gives four pixels of three colours a word each. The result is how many pixels it has done.
HWY_INLINE int64_t PadColours(const uint8_t* x, uint8_t flip, float* y, int64_t pixels) {
  const hn::Full128<uint8_t> bytes;
  const auto order =
      hn::Dup128VecFromValues(bytes, 0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0);
  int64_t done = 0;
  for (; 3 * done + 16 <= 3 * pixels; done += 4) {
    hn::StoreU(
        hn::Xor(hn::TableLookupBytes(hn::LoadU(bytes, x + 3 * done), order), hn::Set(bytes, flip)),
        bytes, reinterpret_cast<uint8_t*>(y + done));
  }
  return done;
}

void FromBytes(RowsOf<const uint8_t> x, bool is_signed, Dot dot, OutRows y, int64_t rows,
               int64_t n) {
  const uint8_t flip = is_signed ? 0x80 : 0;
  // A depthwise convolution has one element for each word.
  if (n == 1 && x.stride == 1 && y.stride == 1) return WidenBytes<uint32_t, 8>(x, flip, y, 1, rows);
  if (n == 3 && x.stride == 3 && y.stride == 1) {
    const int64_t done = PadColours(x.data, flip, y.data, rows);
    x = x.From(done), y = y.From(done), rows -= done;
  }
  if (x.stride == n && ElementsInWord(dot) * y.stride == n) n *= std::exchange(rows, 1);
  if (dot == Dot::kInt16Pairs) return WidenBytes<uint16_t, 16>(x, flip, y, rows, n);
  n <= 8 ? WidenBytes<uint8_t, 8>(x, flip, y, rows, n)
         : WidenBytes<uint8_t, 32>(x, flip, y, rows, n);
}

template <typename Element>
HWY_INLINE void InterleaveOf(const Element* x, int64_t stride, int64_t rows, int64_t n,
                             Element* y) {
  const hn::CappedTag<Element, 16> tag;
  constexpr int64_t kStep = hn::MaxLanes(tag);
  if (n < kStep) {
    for (int64_t at = 0; at < n; ++at) {
      for (int64_t row = 0; row < rows; ++row) *y++ = x[row * stride + at];
    }
    return;
  }
  for (int64_t next = 0; next < n; next += kStep) {
    const int64_t at = std::min(next, n - kStep);  // The last vector overlaps the one before.
    const auto load = [&](int64_t row) { return hn::LoadU(tag, x + row * stride + at); };
    if (rows == 2) hn::StoreInterleaved2(load(0), load(1), tag, y + 2 * at);
    if (rows == 3) hn::StoreInterleaved3(load(0), load(1), load(2), tag, y + 3 * at);
    if (rows == 4) hn::StoreInterleaved4(load(0), load(1), load(2), load(3), tag, y + 4 * at);
  }
}

HWY_FLATTEN void Interleave(const void* x, int64_t stride, int64_t rows, int64_t n,
                            int64_t element_bytes, void* y) {
  element_bytes == 1
      ? InterleaveOf(static_cast<const uint8_t*>(x), stride, rows, n, static_cast<uint8_t*>(y))
      : InterleaveOf(static_cast<const uint32_t*>(x), stride, rows, n, static_cast<uint32_t*>(y));
}

const StagingLoops* StagingTable() {
  static constexpr StagingLoops kTable = {kLanes, Copy, Narrow, NarrowPairs, FromBytes, Interleave};
  return &kTable;
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(StagingTable);
const StagingLoops& Staging() { return *HWY_DYNAMIC_DISPATCH(StagingTable)(); }

}  // namespace grapnel::cpu
#endif
