// Between bytes and vectors of floats. Highway includes this once per instruction set.
#if defined(GRAPNEL_KERNELS_CPU_QUANTIZED_BYTE_MATH_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPNEL_KERNELS_CPU_QUANTIZED_BYTE_MATH_H_
#undef GRAPNEL_KERNELS_CPU_QUANTIZED_BYTE_MATH_H_
#else
#define GRAPNEL_KERNELS_CPU_QUANTIZED_BYTE_MATH_H_
#endif

#include <array>

#include "hwy/highway.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

constexpr hn::Rebind<uint8_t, decltype(kFloats)> kBytes;  // One for each float.
using Words = hn::Vec<decltype(kWords)>;

constexpr bool kMayHaveVnni = HWY_ARCH_X86 && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2);

// Adds four products of bytes to each sum, where the processor has VNNI. Highway ties that to later
// extensions that Cascade Lake and Alder Lake lack, so it is written out.
HWY_INLINE Words AddByteProducts(Words sum, [[maybe_unused]] Words unsigned_bytes,
                                 [[maybe_unused]] Words signed_bytes) {
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0"
      : "+x"(sum.raw)
      : "x"(unsigned_bytes.raw), "x"(signed_bytes.raw));
#endif
  return sum;
}

// Gives bytes less their zero point. A byte in the low bits of 2^23 reads as their sum, which saves
// a conversion. A signed one is first made unsigned by flipping its top bit.
struct ByteReader {
  HWY_INLINE ByteReader(int zero, bool is_signed)
      : bits(hn::Set(kWords, 0x4B000000 | (is_signed ? 0x80 : 0))),
        offset(Splat(0x1p23F + static_cast<float>(zero + (is_signed ? 128 : 0)))) {}

  HWY_INLINE Vec Load(WholeVector lanes, const uint8_t* row) const {
    return Of(hn::LoadU(kBytes, row + lanes.at));
  }
  HWY_INLINE Vec Load(PartialVector lanes, const uint8_t* row) const {
    return Of(hn::LoadN(kBytes, row + lanes.at, lanes.count));
  }
  HWY_INLINE Vec Of(hn::Vec<decltype(kBytes)> bytes) const {
    return hn::Sub(hn::BitCast(kFloats, hn::Xor(hn::PromoteTo(kWords, bytes), bits)), offset);
  }

  Words bits;
  Vec offset;
};

// Rounds a distance from the zero point to the nearest that a byte holds. NaN gives the least.
struct ByteWriter {
  HWY_INLINE ByteWriter(int zero_point, bool is_signed)
      : zero(hn::Set(kWords, zero_point)),
        low(Splat(static_cast<float>((is_signed ? -128 : 0) - zero_point))),
        high(hn::Add(low, Splat(255))),
        low_in_halves(zero),
        low_in_bytes(zero) {
    Narrow(low, high);
  }

  // From now on it rounds to what lies between these.
  HWY_INLINE void Narrow(Vec least, Vec most) {
    most = Bound(most);
    low = Bound(least), high = most;
    const Words steps = hn::ConvertTo(kWords, low);
    low_in_halves = hn::Mul(hn::And(steps, hn::Set(kWords, 0xFFFF)), hn::Set(kWords, 0x00010001));
    low_in_bytes =
        hn::Mul(hn::And(hn::Add(steps, zero), hn::Set(kWords, 0xFF)), hn::Set(kWords, 0x01010101));
  }

  HWY_INLINE Vec Bound(Vec steps) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
    return hn::Min(hn::Max(steps, low), high);  // Max gives its second operand if either is NaN.
#else
    return hn::IfThenElse(hn::Gt(steps, low), hn::Min(steps, high), low);
#endif
  }
  // Adding 1.5 * 2^23 rounds to even, and leaves the integer in the low bits.
  HWY_INLINE auto Of(Vec steps) const {
    const Words rounded =
        hn::Add(hn::BitCast(kWords, hn::Add(Bound(steps), Splat(0x1.8p23F))), zero);
    return hn::TruncateTo(kBytes, hn::BitCast(hn::RebindToUnsigned<decltype(kWords)>(), rounded));
  }
  HWY_INLINE void Store(Vec steps, WholeVector lanes, uint8_t* row) const {
    hn::StoreU(Of(steps), kBytes, row + lanes.at);
  }
  HWY_INLINE void Store(Vec steps, PartialVector lanes, uint8_t* row) const {
    hn::StoreN(Of(steps), kBytes, row + lanes.at, lanes.count);
  }
  // Vector i goes to row_of(i). With kAreAdjacent, each follows the last in memory.
  template <bool kAreAdjacent = false, int kCount>
  HWY_INLINE void Store(const Vecs<kCount>& steps, auto lanes, auto row_of) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    if constexpr (kCount == 4 && std::is_same_v<decltype(lanes), WholeVector>)
      return StoreFour<kAreAdjacent>(steps, [&](int i) { return row_of(i) + lanes.at; });
#endif
    Unroll<kCount>([&](auto i) { Store(steps[i], lanes, row_of(i)); });
  }

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Four vectors are packed into one of bytes, in which the remaining steps cost a quarter. Packing
  // saturates, and NaN and huge negative numbers convert to the least integer, so only the upper
  // bound must be applied in floats.
  template <bool kAreAdjacent>
  HWY_INLINE void StoreFour(const Vecs<4>& steps, auto address_of) const {
    const hn::Repartition<int16_t, decltype(kWords)> halves;
    const hn::Repartition<uint8_t, decltype(kWords)> quarters;
    const auto rounded = [&](int i) {
#if HWY_TARGET == HWY_AVX2
      return Words{_mm256_cvtps_epi32(hn::Min(high, steps[i]).raw)};
#else
      return Words{_mm512_cvtps_epi32(hn::Min(high, steps[i]).raw)};
#endif
    };
    // Counted from the lower bound, the bytes are unsigned, and packing clamps them at 0.
    const auto above_low = [&](int i) {
      return hn::SaturatedSub(hn::ReorderDemote2To(halves, rounded(i), rounded(i + 1)),
                              hn::BitCast(halves, low_in_halves));
    };
    const auto packed = hn::Add(hn::ReorderDemote2To(quarters, above_low(0), above_low(2)),
                                hn::BitCast(quarters, low_in_bytes));
    // Each block of 16 bytes now has a word of each row.
    static constexpr auto kByRow = [] {
      std::array<int32_t, kLanes> order{};
      for (int i = 0; i < kLanes; ++i) order[i] = i % (kLanes / 4) * 4 + i / (kLanes / 4);
      return order;
    }();
    const auto bytes =
        hn::BitCast(quarters, hn::TableLookupLanes(hn::BitCast(kWords, packed),
                                                   hn::SetTableIndices(kWords, kByRow.data())));
    const hn::Half<decltype(quarters)> two_rows;
    const auto store_two = [&](auto both, int first) {
      hn::StoreU(hn::LowerHalf(kBytes, both), kBytes, address_of(first));
      hn::StoreU(hn::UpperHalf(kBytes, both), kBytes, address_of(first + 1));
    };
    if constexpr (kAreAdjacent) return hn::StoreU(bytes, quarters, address_of(0));
    store_two(hn::LowerHalf(two_rows, bytes), 0);
    store_two(hn::UpperHalf(two_rows, bytes), 2);
  }
#endif

  Words zero;
  Vec low, high;
  Words low_in_halves, low_in_bytes;  // The second is the byte itself, with its zero point.
};

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRAPNEL_KERNELS_CPU_QUANTIZED_BYTE_MATH_H_
