// Elementwise functions on vectors. Highway includes this once per instruction set.
#if defined(GRAPNEL_KERNELS_CPU_VECTOR_VECTOR_MATH_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPNEL_KERNELS_CPU_VECTOR_VECTOR_MATH_H_
#undef GRAPNEL_KERNELS_CPU_VECTOR_VECTOR_MATH_H_
#else
#define GRAPNEL_KERNELS_CPU_VECTOR_VECTOR_MATH_H_
#endif

#include <cmath>
#include <utility>

#include "graph/kinds.h"
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;
using Vec = hn::Vec<decltype(kFloats)>;
constexpr hn::RebindToSigned<decltype(kFloats)> kWords;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// Calls body(i) for i below kCount, with i usable as a constant.
template <int kCount>
HWY_INLINE void Unroll(auto body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    (body(std::integral_constant<int, kIndex>()), ...);
  }(std::make_integer_sequence<int, kCount>());
}

// Otherwise the compiler loads a value again for each instruction that reads it.
HWY_INLINE void KeepInRegister([[maybe_unused]] Vec& x) {
#if HWY_COMPILER_GCC_ACTUAL && HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(x.raw));
#endif
}

HWY_INLINE Vec Splat(float value) { return hn::Set(kFloats, value); }

// Several vectors that go through a function in step. A polynomial is a chain in which each
// multiply-add waits four cycles for the last, and the processor does not look far enough ahead to
// overlap many such chains by itself.
template <int kCount>
struct Vecs {
  HWY_INLINE Vec operator[](int i) const { return each[i]; }
  Vec each[kCount];
};

// One step for all of them: vector i of the result is step(i).
template <int kCount>
HWY_INLINE Vecs<kCount> InStep(auto step) {
  const auto pinned = [](Vec x) {
    // GCC would otherwise put each chain back together.
    if constexpr (kCount > 1) KeepInRegister(x);
    return x;
  };
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return Vecs<kCount>{{pinned(step(kIndex))...}};
  }(std::make_integer_sequence<int, kCount>());
}

constexpr hn::Rebind<hwy::bfloat16_t, decltype(kFloats)> kHalves;  // One bf16 for each float.

// The lanes of one vector within a row. A row of bf16 is given as the words that hold it.
struct WholeVector {
  int64_t at;
  static constexpr size_t count = kLanes;
  HWY_INLINE Vec Load(const float* row, float = 1) const { return hn::LoadU(kFloats, row + at); }
  HWY_INLINE void Store(Vec value, float* row) const { hn::StoreU(value, kFloats, row + at); }
  HWY_INLINE Vec LoadBf16(const float* row) const {
    return hn::PromoteTo(kFloats,
                         hn::LoadU(kHalves, reinterpret_cast<const hwy::bfloat16_t*>(row) + at));
  }
  HWY_INLINE void StoreBf16(Vec value, float* row) const {
    hn::StoreU(hn::DemoteTo(kHalves, value), kHalves, reinterpret_cast<hwy::bfloat16_t*>(row) + at);
  }
};

struct PartialVector {
  int64_t at;
  size_t count;
  // Unused lanes default to 1, at which every function here is defined.
  HWY_INLINE Vec Load(const float* row, float unused = 1) const {
    return hn::LoadNOr(Splat(unused), kFloats, row + at, count);
  }
  HWY_INLINE void Store(Vec value, float* row) const {
    hn::StoreN(value, kFloats, row + at, count);
  }
  HWY_INLINE Vec LoadBf16(const float* row) const {
    return hn::PromoteTo(
        kFloats, hn::LoadN(kHalves, reinterpret_cast<const hwy::bfloat16_t*>(row) + at, count));
  }
  // An odd count is followed by one more lane, which completes the last word.
  HWY_INLINE void StoreBf16(Vec value, float* row) const {
    hn::StoreN(hn::DemoteTo(kHalves, value), kHalves, reinterpret_cast<hwy::bfloat16_t*>(row) + at,
               count + count % 2);
  }
};

// Calls body(lanes) across a row of n floats.
HWY_INLINE void ForLanes(int64_t n, auto body) {
  const auto width = static_cast<int64_t>(hn::Lanes(kFloats));
  int64_t at = 0;
  for (; at + width <= n; at += width) body(WholeVector{at});
  if (at < n) body(PartialVector{at, static_cast<size_t>(n - at)});
}

// Calls visit(first row, count) on groups of kCount rows and then on single ones, with the count
// usable as a constant.
template <int kCount>
HWY_INLINE void ForRowGroups(int64_t rows, auto visit) {
  int64_t row = 0;
  for (; row + kCount <= rows; row += kCount) visit(row, std::integral_constant<int, kCount>());
  for (; row < rows; ++row) visit(row, std::integral_constant<int, 1>());
}

// A sum of floats that is kept in double. Up to 2^29 equal numbers add exactly, so their mean is
// that number. In float it would be a few units in the last place off, which a norm then divides
// by a deviation that is just as small.
struct WideSum {
  static constexpr hn::Repartition<double, decltype(kFloats)> kDoubles{};

  HWY_INLINE WideSum() : lower(hn::Zero(kDoubles)), upper(hn::Zero(kDoubles)) {}
  HWY_INLINE void Add(Vec x) {
    lower = hn::Add(lower, hn::PromoteLowerTo(kDoubles, x));
    upper = hn::Add(upper, hn::PromoteUpperTo(kDoubles, x));
  }

  hn::Vec<decltype(kDoubles)> lower, upper;
};

HWY_INLINE double WideSumOf(const float* x, int64_t n) {
  WideSum sum;
  ForLanes(n, [&](auto lanes) { sum.Add(lanes.Load(x, 0)); });
  return hn::ReduceSum(WideSum::kDoubles, hn::Add(sum.lower, sum.upper));
}

// The statistics that a norm takes from one row. The mean is held as the nearest float and the
// rest, so that deviations are accurate however large it is beside them. The variance is summed
// from deviations in a second pass: the mean of the squares less the square of the mean would
// cancel.
struct RowMoments {
  HWY_INLINE void Center(const float* x, int64_t n) {
    const double exact = WideSumOf(x, n) / static_cast<double>(n);
    mean = static_cast<float>(exact);
    rest_of_mean = static_cast<float>(exact - mean);
  }

  HWY_INLINE void MeasureDeviation(const float* x, int64_t n, float epsilon) {
    Vec squares = Splat(0);
    ForLanes(n, [&](auto lanes) {
      const Vec deviation = hn::Sub(lanes.Load(x, mean), Splat(mean));
      squares = hn::MulAdd(deviation, deviation, squares);
    });
    const float variance =
        hn::ReduceSum(kFloats, squares) / static_cast<float>(n) - rest_of_mean * rest_of_mean;
    inverse_deviation = 1 / std::sqrt(variance + epsilon);
  }

  HWY_INLINE Vec Normalized(const float* x, auto lanes) const {
    return hn::Mul(hn::Sub(hn::Sub(lanes.Load(x, mean), Splat(mean)), Splat(rest_of_mean)),
                   Splat(inverse_deviation));
  }

  float mean = 0, rest_of_mean = 0, inverse_deviation = 1;
};

// All of these keep a NaN, which the processor's own minimum and maximum do not.
HWY_INLINE Vec KeepNan(Vec x, Vec result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }
HWY_INLINE Vec Larger(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Vec Smaller(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
// These instructions give their second operand if either is NaN.
HWY_INLINE Vec AtMost(Vec x, Vec limit) { return hn::Min(limit, x); }
HWY_INLINE Vec AtLeast(Vec x, Vec limit) { return hn::Max(limit, x); }
#else
HWY_INLINE Vec AtMost(Vec x, Vec limit) { return hn::IfThenElse(hn::Gt(x, limit), limit, x); }
HWY_INLINE Vec AtLeast(Vec x, Vec limit) { return hn::IfThenElse(hn::Lt(x, limit), limit, x); }
#endif
HWY_INLINE Vec AtMost(Vec x, float limit) { return AtMost(x, Splat(limit)); }
HWY_INLINE Vec AtLeast(Vec x, float limit) { return AtLeast(x, Splat(limit)); }
HWY_INLINE Vec Relu(Vec x) { return AtLeast(x, 0); }
// Relu or Relu6. For any other function it changes nothing.
struct Clamp {
  explicit HWY_INLINE Clamp(UnaryKind kind)
      : low(Splat(kind == UnaryKind::kRelu || kind == UnaryKind::kRelu6 ? 0 : -INFINITY)),
        high(Splat(kind == UnaryKind::kRelu6 ? 6 : INFINITY)) {}
  HWY_INLINE Vec operator()(Vec x) const { return AtMost(AtLeast(x, low), high); }
  Vec low, high;
};
HWY_INLINE Vec IfPositive(Vec x, Vec yes, Vec no) {
  return hn::IfThenElse(hn::Gt(x, Splat(0)), yes, no);
}
// The clamps keep Highway's functions inside their valid ranges.
HWY_INLINE Vec Exp(Vec x) { return KeepNan(x, hn::Exp(kFloats, AtMost(AtLeast(x, -105), 100))); }
HWY_INLINE Vec Expm1OfNegative(Vec x) {
  return KeepNan(x, hn::Expm1(kFloats, AtMost(AtLeast(x, -20), 0)));
}

template <int kCount>
HWY_INLINE Vecs<kCount> Polynomial(const Vecs<kCount>& x, float highest, auto... lower) {
  Vecs<kCount> sum = InStep<kCount>([&](int) { return Splat(highest); });
  ((sum = InStep<kCount>([&](int i) { return hn::MulAdd(sum[i], x[i], Splat(lower)); })), ...);
  return sum;
}
HWY_INLINE Vec Polynomial(Vec x, auto... highest_first) {
  return Polynomial(Vecs<1>{{x}}, highest_first...)[0];
}

constexpr float kLog2OfE = 1.44269504F;

// 2^(x * factor + shift), for exponents from -126 to 128, where it is infinity. With x * factor
// split into a whole number n and a rest f of at most a half, that is 2^(n + shift) times a
// polynomial in f.
template <int kCount>
HWY_INLINE Vecs<kCount> PowerOfTwo(const Vecs<kCount>& x, float factor, float shift = 0) {
  // Adding this rounds to n, and leaves in the lowest bits what belongs in a float's exponent.
  const Vec rounder = Splat(0x1.8p23F + 127 + shift);
  // Some processors add on other ports than they multiply on.
  const auto scaled_plus = [&](int i, Vec term) {
    return factor == 1 ? hn::Add(x[i], term) : hn::MulAdd(x[i], Splat(factor), term);
  };
  const auto rounded = InStep<kCount>([&](int i) { return scaled_plus(i, rounder); });
  const auto rest =
      InStep<kCount>([&](int i) { return scaled_plus(i, hn::Sub(rounder, rounded[i])); });
  const auto power = Polynomial(rest, 0.00132647273F, 0.00967151305F, 0.0555073375F, 0.240222421F,
                                0.693146978F, 1.0F);
  return InStep<kCount>([&](int i) {
    return hn::Mul(power[i],
                   hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, rounded[i]))));
  });
}

template <int kCount>
HWY_INLINE Vecs<kCount> OverOnePlusExpOfMinus(const Vecs<kCount>& numerator,
                                              const Vecs<kCount>& x) {
  const auto power = PowerOfTwo(
      InStep<kCount>([&](int i) { return AtMost(AtLeast(x[i], -88.72F), 87); }), -kLog2OfE);
  return InStep<kCount>([&](int i) { return hn::Div(numerator[i], hn::Add(power[i], Splat(1))); });
}
template <int kCount>
HWY_INLINE Vecs<kCount> Sigmoid(const Vecs<kCount>& x) {
  return OverOnePlusExpOfMinus(InStep<kCount>([](int) { return Splat(1); }), x);
}

// Least-squares fits of erf(x) / x below 1, and of log(1 - erf(x)) from there to 4.
HWY_INLINE Vec Erf(Vec x) {
  const Vec size = AtMost(hn::Abs(x), 4);
  const Vec near = hn::Mul(
      size, Polynomial(hn::Mul(size, size), 7.87901414e-05F, -0.000801459297F, 0.00518838837F,
                       -0.0268535443F, 0.112835682F, -0.376126226F, 1.12837916F));
  const Vec log_of_rest =
      Polynomial(size, -1.82304183e-05F, 0.000396746185F, -0.00396500775F, 0.0245127969F,
                 -0.107238828F, -0.634390791F, -1.12894802F, 4.58161993e-05F);
  const Vec far = hn::Sub(Splat(1), PowerOfTwo(Vecs<1>{{log_of_rest}}, kLog2OfE)[0]);
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, Splat(1)), near, far), x);
}

// x times the normal distribution's share below x, which is (1 + erf(x / sqrt 2)) / 2. The share
// beyond |x| falls about as exp(-x^2 / 2), so its logarithm is nearly a parabola. This minimax fit
// of it gives the share within 7e-8, which is as close as the sum 1 + erf comes in floats. Past
// kLastTail that sum is exactly 0 or 2.
template <int kCount>
HWY_INLINE Vecs<kCount> Gelu(const Vecs<kCount>& x) {
  constexpr float kLastTail = 5.6F;
  const auto size = InStep<kCount>([&](int i) { return AtMost(hn::Abs(x[i]), kLastTail); });
  const auto tail =
      PowerOfTwo(Polynomial(size, 6.46730541e-06F, -3.61835409e-05F, -0.0004794673F, 0.00747754984F,
                            -0.0527529381F, -0.459136248F, -1.15111172F, -1.0F),
                 1);
  return InStep<kCount>([&](int i) {
    const Vec below = hn::IfThenElseZero(hn::Lt(size[i], Splat(kLastTail)), tail[i]);
    return hn::Mul(x[i], hn::IfNegativeThenElse(x[i], below, hn::Sub(Splat(1), below)));
  });
}
// Its approximation takes (1 + tanh u) / 2 for that share, with u = sqrt(2 / pi) (x + 0.044715
// x^3). That equals the sigmoid of 2u, which is cheaper and does not cancel for a negative x.
template <int kCount>
HWY_INLINE Vecs<kCount> GeluTanh(const Vecs<kCount>& x) {
  return OverOnePlusExpOfMinus(
      x, InStep<kCount>([&](int i) {
        return hn::Mul(x[i], Polynomial(hn::Mul(x[i], x[i]), 0.0713548163F, 1.59576912F));
      }));
}

// Highway reduces an angle exactly only up to 39,000. Beyond that, the C library takes each lane.
HWY_INLINE Vec OfAngle(Vec x, auto on_vector, float (*on_lane)(float)) {
  if (hn::AllTrue(kFloats, hn::Le(hn::Abs(x), Splat(39000)))) return on_vector(x);
  float lanes[kLanes] = {};
  hn::StoreU(x, kFloats, lanes);
  for (float& lane : lanes) lane = on_lane(lane);
  return hn::LoadU(kFloats, lanes);
}
HWY_INLINE Vec Sin(Vec x) {
  return OfAngle(x, [](Vec angle) { return hn::Sin(kFloats, angle); }, sinf);
}
HWY_INLINE Vec Cos(Vec x) {
  return OfAngle(x, [](Vec angle) { return hn::Cos(kFloats, angle); }, cosf);
}

// Calls use(f) if `kind` names one of the long functions, which take Vecs. False if it does not.
HWY_INLINE bool WithLongFunction(UnaryKind kind, auto use) {
  using enum UnaryKind;
  if (kind == kSigmoid) return use([](const auto& x) { return Sigmoid(x); }), true;
  if (kind == kSwish) return use([](const auto& x) { return OverOnePlusExpOfMinus(x, x); }), true;
  if (kind == kGelu) return use([](const auto& x) { return Gelu(x); }), true;
  if (kind == kGeluTanh) return use([](const auto& x) { return GeluTanh(x); }), true;
  return false;
}

// These call use(f) with any other function that `kind` names.
HWY_INLINE void WithUnary(UnaryKind kind, float alpha, auto use) {
  using enum UnaryKind;
  switch (kind) {
    case kRelu:
      return use([](Vec x) { return Relu(x); });
    case kRelu6:
      return use([](Vec x) { return AtMost(Relu(x), 6); });
    case kLeakyRelu:
      return use([=](Vec x) { return IfPositive(x, x, hn::Mul(x, Splat(alpha))); });
    case kElu:
      return use([](Vec x) { return IfPositive(x, x, Expm1OfNegative(x)); });
    case kTanh:
      return use([](Vec x) { return KeepNan(x, hn::Tanh(kFloats, AtMost(AtLeast(x, -20), 20))); });
    case kHardSwish:
      return use([](Vec x) {
        return hn::Mul(x, hn::Mul(AtMost(Relu(hn::Add(x, Splat(3))), 6), Splat(1.0F / 6)));
      });
    case kSelu:
      return use([](Vec x) {
        return IfPositive(x, hn::Mul(x, Splat(1.05070099F)),
                          hn::Mul(Expm1OfNegative(x), Splat(1.75809934F)));
      });
    case kSoftplus:
      return use(
          [](Vec x) { return hn::Add(Relu(x), hn::Log1p(kFloats, Exp(hn::Neg(hn::Abs(x))))); });
    case kSqrt:
      return use([](Vec x) { return hn::Sqrt(x); });
    case kRsqrt:
      return use([](Vec x) { return hn::Div(Splat(1), hn::Sqrt(x)); });
    case kReciprocal:
      return use([](Vec x) { return hn::Div(Splat(1), x); });
    case kErf:
      return use([](Vec x) { return Erf(x); });
    case kSin:
      return use([](Vec x) { return Sin(x); });
    case kCos:
      return use([](Vec x) { return Cos(x); });
    case kExp:
      return use([](Vec x) { return Exp(x); });
      // Without SSE4, Highway rounds a small negative number to positive zero.
    case kFloor:
      return use([](Vec x) { return hn::CopySign(hn::Floor(x), x); });
    case kCeil:
      return use([](Vec x) { return hn::CopySign(hn::Ceil(x), x); });
    case kRound:
      return use([](Vec x) { return hn::CopySign(hn::Round(x), x); });
    case kAbs:
      return use([](Vec x) { return hn::Abs(x); });
    case kNeg:
      return use([](Vec x) { return hn::Neg(x); });
    case kSign:
      return use([](Vec x) { return IfPositive(hn::Abs(x), hn::CopySign(Splat(1), x), x); });
    case kSquare:
      return use([](Vec x) { return hn::Mul(x, x); });
    default:
      return use([](Vec x) { return x; });
  }
}

HWY_INLINE void WithBinary(BinaryKind kind, float alpha, auto use) {
  using enum BinaryKind;
  switch (kind) {
    case kSub:
      return use([](Vec a, Vec b) { return hn::Sub(a, b); });
    case kMul:
      return use([](Vec a, Vec b) { return hn::Mul(a, b); });
    case kDiv:
      return use([](Vec a, Vec b) { return hn::Div(a, b); });
    case kMax:
      return use([](Vec a, Vec b) { return Larger(a, b); });
    case kMin:
      return use([](Vec a, Vec b) { return Smaller(a, b); });
    case kSquaredDifference:
      return use([](Vec a, Vec b) { return hn::Mul(hn::Sub(a, b), hn::Sub(a, b)); });
    case kMulNoNan:
      return use(
          [](Vec a, Vec b) { return hn::IfThenZeroElse(hn::Eq(b, Splat(0)), hn::Mul(a, b)); });
    case kDivNoNan:
      return use(
          [](Vec a, Vec b) { return hn::IfThenZeroElse(hn::Eq(b, Splat(0)), hn::Div(a, b)); });
    case kReluGrad:
      return use([](Vec dy, Vec x) { return IfPositive(x, dy, Splat(0)); });
    case kRelu6Grad:
      return use([](Vec dy, Vec x) {
        return hn::IfThenElseZero(hn::And(hn::Gt(x, Splat(0)), hn::Lt(x, Splat(6))), dy);
      });
    case kLeakyReluGrad:
      return use([=](Vec dy, Vec x) { return IfPositive(x, dy, hn::Mul(dy, Splat(alpha))); });
    case kEluGrad:
      return use([](Vec dy, Vec y) {
        return IfPositive(hn::Neg(y), hn::Mul(dy, hn::Add(y, Splat(1))), dy);
      });
    case kSigmoidGrad:
      return use([](Vec y, Vec dy) { return hn::Mul(hn::Mul(dy, y), hn::Sub(Splat(1), y)); });
    case kTanhGrad:
      return use([](Vec y, Vec dy) { return hn::Mul(dy, hn::NegMulAdd(y, y, Splat(1))); });
    default:
      return use([](Vec a, Vec b) { return hn::Add(a, b); });
  }
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRAPNEL_KERNELS_CPU_VECTOR_VECTOR_MATH_H_
