// The arithmetic of a Finishing, for sums in memory or in registers. Highway includes this once per
// instruction set.
#if defined(GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHING_MATH_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHING_MATH_H_
#undef GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHING_MATH_H_
#else
#define GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHING_MATH_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/quantized/byte_math.h"
#include "kernels/cpu/quantized/loops.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

// Which steps an epilogue has. Each is a bool, or a constant that takes its test out of the loop.
template <typename Integers, typename RoundsTerm, typename ByteSide, typename FloatSide,
          typename BiasLast>
struct FinishingSteps {
  Integers integers;
  RoundsTerm rounds_term;
  ByteSide byte_side;
  FloatSide float_side;
  BiasLast bias_last;
};
constexpr std::true_type kYes;
constexpr std::false_type kNo;

class FinishingMath {
 public:
  HWY_INLINE explicit FinishingMath(const Finishing& f)
      : side_bytes_(f.side_code.zero, f.side_code.is_signed),
        term_(f.term_code.value_or(ByteCode()).zero, f.term_code.value_or(ByteCode()).is_signed),
        term_scale_(Splat(f.term_code.value_or(ByteCode()).scale)),
        term_inverse_(hn::Div(Splat(1), term_scale_)),
        side_scale_(Splat(f.side_code.scale)),
        factors_(f.factors),
        bias_(f.bias),
        side_(f.side),
        side_stride_(f.side_stride) {}

  // Before the activation.
  HWY_INLINE Vec ValueOf(auto steps, Vec sum, int64_t row, auto lanes) const {
    const Vec bias = lanes.Load(bias_), factor = lanes.Load(factors_);
    const int64_t side_at = row * side_stride_;
    if (steps.integers) sum = hn::ConvertTo(kFloats, hn::BitCast(kWords, sum));
    Vec value = steps.bias_last ? hn::Mul(sum, factor) : hn::MulAdd(sum, factor, bias);
    if (steps.rounds_term)
      value = hn::Mul(hn::Round(term_.Bound(hn::Mul(value, term_inverse_))), term_scale_);
    if (steps.byte_side)
      value = hn::MulAdd(side_bytes_.Load(lanes, static_cast<const uint8_t*>(side_) + side_at),
                         side_scale_, value);
    if (steps.float_side)
      value =
          hn::MulAdd(lanes.Load(static_cast<const float*>(side_) + side_at), side_scale_, value);
    return steps.bias_last ? hn::Add(value, bias) : value;
  }

 private:
  ByteReader side_bytes_;
  ByteWriter term_;
  Vec term_scale_, term_inverse_, side_scale_;
  const float *factors_, *bias_;
  const void* side_;
  int64_t side_stride_;
};

// Stores finished values as the result's bytes.
class Requantizer {
 public:
  HWY_INLINE explicit Requantizer(const Finishing& f)
      : bytes_(f.y_code.zero, f.y_code.is_signed), inverse_(Splat(1 / f.y_code.scale)) {
    // One pair of bounds serves both the activation and the range of a byte.
    const Clamp clamp(f.activation);
    if (f.is_requantizing())
      bytes_.Narrow(hn::Mul(clamp.low, inverse_), hn::Mul(clamp.high, inverse_));
  }

  template <bool kAreAdjacent = false, int kCount>
  HWY_INLINE void Store(const Vecs<kCount>& values, auto lanes, auto row_of) const {
    bytes_.Store<kAreAdjacent>(InStep<kCount>([&](int i) { return hn::Mul(values[i], inverse_); }),
                               lanes, row_of);
  }

  // Value i goes to row_of(i). They are taken four at a time, which is cheapest, and a last group
  // of two or three repeats one.
  template <int kCount, bool kAreAdjacent = false>
  HWY_INLINE void StoreAll(auto value_of, auto lanes, auto row_of) const {
    Unroll<(kCount + 3) / 4>([&](auto group) {
      constexpr int kFirst = 4 * group, kSize = kCount - kFirst == 1 ? 1 : 4;
      const auto index = [](int i) { return std::min(kFirst + i, kCount - 1); };
      Store<kAreAdjacent>(InStep<kSize>([&](int i) { return value_of(index(i)); }), lanes,
                          [&](int i) { return row_of(index(i)); });
    });
  }

 private:
  ByteWriter bytes_;
  Vec inverse_;
};

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHING_MATH_H_
