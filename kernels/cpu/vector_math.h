// Elementwise functions on vectors. Highway includes this once per instruction set.
#if defined(GRAPNEL_KERNELS_CPU_VECTOR_MATH_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPNEL_KERNELS_CPU_VECTOR_MATH_H_
#undef GRAPNEL_KERNELS_CPU_VECTOR_MATH_H_
#else
#define GRAPNEL_KERNELS_CPU_VECTOR_MATH_H_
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

struct WholeVector {
  int64_t at;
  static constexpr size_t count = kLanes;
  HWY_INLINE Vec Load(const float* row, float = 1) const { return hn::LoadU(kFloats, row + at); }
  HWY_INLINE void Store(Vec value, float* row) const { hn::StoreU(value, kFloats, row + at); }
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
};

// Calls body(lanes) across a row of n floats.
HWY_INLINE void ForLanes(int64_t n, auto body) {
  const auto width = static_cast<int64_t>(hn::Lanes(kFloats));
  int64_t at = 0;
  for (; at + width <= n; at += width) body(WholeVector{at});
  if (at < n) body(PartialVector{at, static_cast<size_t>(n - at)});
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
  HWY_INLINE RowMoments(const float* x, int64_t n, bool centers, float epsilon) {
    const double exact = centers ? WideSumOf(x, n) / static_cast<double>(n) : 0;
    mean = static_cast<float>(exact);
    rest_of_mean = static_cast<float>(exact - mean);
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

  float mean, rest_of_mean, inverse_deviation;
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
HWY_INLINE Vec IfPositive(Vec x, Vec yes, Vec no) {
  return hn::IfThenElse(hn::Gt(x, Splat(0)), yes, no);
}
// The clamps keep Highway's functions inside their valid ranges.
HWY_INLINE Vec Exp(Vec x) { return KeepNan(x, hn::Exp(kFloats, AtMost(AtLeast(x, -105), 100))); }
HWY_INLINE Vec Expm1OfNegative(Vec x) {
  return KeepNan(x, hn::Expm1(kFloats, AtMost(AtLeast(x, -20), 0)));
}
// With t = -x / ln 2 = n + f, e^-x is 2^n times a polynomial in f. At n = 128 that is infinity.
HWY_INLINE Vec OverOnePlusExpOfMinus(Vec numerator, Vec x) {
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const Vec bounded = AtMost(AtLeast(x, -88.72F), 87), minus_log2_e = Splat(-1.44269504F);
  // Adding this leaves n plus the exponent's bias in the lowest bits.
  const Vec rounder = Splat(0x1.8p23F + 127), rounded = hn::MulAdd(bounded, minus_log2_e, rounder);
  const Vec f = hn::MulAdd(bounded, minus_log2_e, hn::Sub(rounder, rounded));
  Vec power = Splat(0.00132647273F);
  for (const float coefficient : {0.00967151305F, 0.0555073375F, 0.240222421F, 0.693146978F, 1.0F})
    power = hn::MulAdd(power, f, Splat(coefficient));
  const Vec two_to_n = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(integers, rounded)));
  return hn::Div(numerator, hn::MulAdd(power, two_to_n, Splat(1)));
}

HWY_INLINE Vec Polynomial(Vec x, std::initializer_list<float> highest_first) {
  Vec sum = Splat(0);
  for (const float coefficient : highest_first) sum = hn::MulAdd(sum, x, Splat(coefficient));
  return sum;
}
// Least-squares fits of erf(x) / x below 1, and of log(1 - erf(x)) from there to 4.
HWY_INLINE Vec Erf(Vec x) {
  const Vec size = AtMost(hn::Abs(x), 4);
  const Vec near = hn::Mul(
      size,
      Polynomial(hn::Mul(size, size), {7.87901414e-05F, -0.000801459297F, 0.00518838837F,
                                       -0.0268535443F, 0.112835682F, -0.376126226F, 1.12837916F}));
  const Vec far = hn::Sub(
      Splat(1),
      Exp(Polynomial(size, {-1.82304183e-05F, 0.000396746185F, -0.00396500775F, 0.0245127969F,
                            -0.107238828F, -0.634390791F, -1.12894802F, 4.58161993e-05F})));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, Splat(1)), near, far), x);
}

// x times the normal distribution's share below x, which is (1 + erf(x / sqrt 2)) / 2.
HWY_INLINE Vec Gelu(Vec x) {
  const Vec half = Splat(0.5F);
  return hn::Mul(x, hn::MulAdd(Erf(hn::Mul(x, Splat(0.707106781F))), half, half));
}
// Its approximation takes (1 + tanh u) / 2 for that share, with u = sqrt(2 / pi) (x + 0.044715
// x^3). That equals the sigmoid of 2u, which is cheaper and does not cancel for a negative x.
HWY_INLINE Vec GeluTanh(Vec x) {
  const Vec slope = hn::MulAdd(hn::Mul(x, x), Splat(0.0713548163F), Splat(1.59576912F));
  return OverOnePlusExpOfMinus(x, hn::Mul(x, slope));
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

// These call use(f) with the function that `kind` names.
HWY_INLINE void WithActivation(UnaryKind kind, float alpha, auto use) {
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
    case kSigmoid:
      return use([](Vec x) { return OverOnePlusExpOfMinus(Splat(1), x); });
    case kTanh:
      return use([](Vec x) { return KeepNan(x, hn::Tanh(kFloats, AtMost(AtLeast(x, -20), 20))); });
    case kSwish:
      return use([](Vec x) { return OverOnePlusExpOfMinus(x, x); });
    case kHardSwish:
      return use([](Vec x) {
        return hn::Mul(x, hn::Mul(AtMost(Relu(hn::Add(x, Splat(3))), 6), Splat(1.0F / 6)));
      });
    case kGelu:
      return use([](Vec x) { return Gelu(x); });
    case kGeluTanh:
      return use([](Vec x) { return GeluTanh(x); });
    default:
      return use([](Vec x) { return x; });
  }
}

HWY_INLINE void WithUnary(UnaryKind kind, float alpha, auto use) {
  using enum UnaryKind;
  switch (kind) {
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
      return WithActivation(kind, alpha, use);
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

#endif  // GRAPNEL_KERNELS_CPU_VECTOR_MATH_H_
