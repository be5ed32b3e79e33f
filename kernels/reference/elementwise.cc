#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "graph/op_traits.h"
#include "kernels/draws.h"
#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

// Integers wrap, as they do in TensorFlow.
int64_t Wrap(uint64_t value) { return static_cast<int64_t>(value); }

int64_t ApplyUnary(UnaryKind kind, int64_t x) {
  using enum UnaryKind;
  const auto bits = static_cast<uint64_t>(x);
  switch (kind) {
    case kRelu:
      return std::max<int64_t>(x, 0);
    case kRelu6:
      return std::clamp<int64_t>(x, 0, 6);
    case kAbs:
      return Wrap(x < 0 ? -bits : bits);
    case kNeg:
      return Wrap(-bits);
    case kSign:
      return (x > 0) - (x < 0);
    case kSquare:
      return Wrap(bits * bits);
    case kNot:
      return x == 0;
    default:
      return x;
  }
}

template <typename T>
bool Compare(BinaryKind kind, T a, T b) {
  using enum BinaryKind;
  switch (kind) {
    case kEqual:
      return a == b;
    case kNotEqual:
      return a != b;
    case kLess:
      return a < b;
    case kLessEqual:
      return a <= b;
    case kGreater:
      return a > b;
    case kGreaterEqual:
      return a >= b;
    case kAnd:
      return a != 0 && b != 0;
    default:
      return a != 0 || b != 0;
  }
}

double ApplyBinary(const op::Binary& binary, DType dtype, double a, double b) {
  using enum BinaryKind;
  switch (binary.kind) {
    case kAdd:
      return a + b;
    case kSub:
      return a - b;
    case kMul:
      return a * b;
    case kDiv:
      return a / b;
    case kFloorDiv:
      return std::floor(dtype == DType::kF64 ? a / b : static_cast<float>(a / b));
    case kFloorMod: {
      const double remainder = std::fmod(a, b);
      return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
    }
    case kPow:
      return std::pow(a, b);
    case kMax:
      return a > b || std::isnan(a) ? a : b;
    case kMin:
      return a < b || std::isnan(a) ? a : b;
    case kSquaredDifference:
      return (a - b) * (a - b);
    case kMulNoNan:
      return b == 0 ? 0 : a * b;
    case kDivNoNan:
      return b == 0 ? 0 : a / b;
    case kReluGrad:
      return b > 0 ? a : 0;
    case kRelu6Grad:
      return b > 0 && b < 6 ? a : 0;
    case kLeakyReluGrad:
      return b > 0 ? a : a * binary.alpha;
    case kEluGrad:
      return b < 0 ? a * (b + 1) : a;
    case kSigmoidGrad:
      return b * a * (1 - a);
    case kTanhGrad:
      return b * (1 - a * a);
    default:
      return Compare(binary.kind, a, b);
  }
}

// Where a u64 past 2^63, which is held as a negative number, would give another result.
std::optional<uint64_t> ApplyUnsigned(BinaryKind kind, uint64_t a, uint64_t b) {
  using enum BinaryKind;
  if (kind == kDiv || kind == kFloorDiv) return a / b;
  if (kind == kFloorMod) return a % b;
  if (kind == kMax || kind == kMin) return kind == kMax ? std::max(a, b) : std::min(a, b);
  if (kind == kShiftRight) return b < 64 ? a >> b : 0;
  return IsPredicate(kind) ? std::optional(Compare(kind, a, b)) : std::nullopt;
}

int64_t ApplyBinary(const op::Binary& binary, DType dtype, int64_t a, int64_t b) {
  using enum BinaryKind;
  const auto x = static_cast<uint64_t>(a), y = static_cast<uint64_t>(b);
  if (dtype == DType::kU64) {
    if (const std::optional<uint64_t> result = ApplyUnsigned(binary.kind, x, y))
      return Wrap(*result);
  }
  switch (binary.kind) {
    case kBitAnd:
      return a & b;
    case kBitOr:
      return a | b;
    case kBitXor:
      return a ^ b;
    case kShiftLeft:
      return y < 64 ? Wrap(x << y) : 0;
    case kShiftRight:
      return a >> std::min<uint64_t>(y, 63);
    case kAdd:
      return Wrap(x + y);
    case kSub:
      return Wrap(x - y);
    case kMul:
      return Wrap(x * y);
    case kDiv:
      return b == -1 ? Wrap(-x) : a / b;
    case kFloorDiv:
      return b == -1 ? Wrap(-x) : a / b - (a % b != 0 && (a < 0) != (b < 0));
    case kFloorMod:
      return b == -1 || a % b == 0 ? 0 : a % b + ((a < 0) != (b < 0) ? b : 0);
    case kPow: {
      uint64_t power = 1;
      for (uint64_t base = x, rest = y; rest != 0; base *= base, rest /= 2)
        power *= rest % 2 ? base : 1;
      return Wrap(power);
    }
    case kMax:
      return std::max(a, b);
    case kMin:
      return std::min(a, b);
    case kSquaredDifference:
      return Wrap((x - y) * (x - y));
    default:
      return Compare(binary.kind, a, b);
  }
}

struct ElementwiseKernels : Call {
  // Calls `compute` with a function that reads an operand, as reals or integers to suit `like`.
  Evaluated InTypeOf(const Tensor& like, auto compute) const {
    if (IsFloat(like.dtype()))
      return Tensors{Make(compute([&](int i) { return in[i].ToReals(); }))};
    return Tensors{Make(compute([&](int i) { return in[i].ToInts(); }))};
  }

  Evaluated Combine(const op::Binary& binary) const {
    const StridedView left = StridedView::Broadcasting(in[0].dims(), OutSizes());
    const StridedView right = StridedView::Broadcasting(in[1].dims(), OutSizes());
    return InTypeOf(in[0], [&](auto read) {
      const auto a = read(0), b = read(1);
      decltype(read(0)) y(OutElements());
      for (size_t i = 0; i < y.size(); ++i)
        y[i] = ApplyBinary(binary, in[0].dtype(), a[left.At(i)], b[right.At(i)]);
      return y;
    });
  }

  Evaluated operator()(const op::Unary& unary) const {
    if (IsFloat(in[0].dtype())) {
      Reals y = in[0].ToReals();
      for (double& x : y) x = reference::ApplyUnary(unary.kind, unary.alpha, x);
      return Tensors{Make(y)};
    }
    Ints y = in[0].ToInts();
    for (int64_t& x : y) {
      // Such a u64 is positive, like the largest i64, and is its own absolute value.
      const bool is_huge = x < 0 && in[0].dtype() == DType::kU64 && unary.kind != UnaryKind::kNeg &&
                           unary.kind != UnaryKind::kSquare;
      const int64_t result = ApplyUnary(unary.kind, is_huge ? INT64_MAX : x);
      if (!is_huge || result != INT64_MAX) x = result;
    }
    return Tensors{Make(y)};
  }
  Evaluated operator()(const op::Binary& binary) const {
    using enum BinaryKind;
    const BinaryKind kind = binary.kind;
    if (IsInteger(in[1].dtype()) &&
        (kind == kDiv || kind == kFloorDiv || kind == kFloorMod || kind == kPow)) {
      for (int64_t b : in[1].ToInts()) {
        if (kind == kPow && b < 0) return Invalid("an integer has a negative power");
        if (kind != kPow && b == 0) return Invalid("an integer is divided by zero");
      }
    }
    return Combine(binary);
  }
  Evaluated operator()(const op::BiasAdd&) const { return Combine({BinaryKind::kAdd}); }
  Evaluated operator()(const op::AddN&) const {
    return InTypeOf(in[0], [&](auto read) {
      auto sum = read(0);
      for (size_t operand = 1; operand < in.size(); ++operand) {
        const auto addend = read(operand);
        for (size_t i = 0; i < sum.size(); ++i)
          sum[i] = ApplyBinary({BinaryKind::kAdd}, in[0].dtype(), sum[i], addend[i]);
      }
      return sum;
    });
  }
  Evaluated operator()(const op::Affine&) const {
    ASSIGN_OR_RETURN(Tensor y, ApplyEpilogue(*this, in[0].ToReals()));
    return Tensors{y};
  }
  Evaluated operator()(const op::Select& select) const {
    Ints condition_dims = in[0].dims();
    if (!select.broadcasts) condition_dims.resize(OutSizes().size(), 1);
    const StridedView which = StridedView::Broadcasting(condition_dims, OutSizes());
    const StridedView left = StridedView::Broadcasting(in[1].dims(), OutSizes());
    const StridedView right = StridedView::Broadcasting(in[2].dims(), OutSizes());
    const Ints condition = in[0].ToInts();
    return InTypeOf(in[1], [&](auto read) {
      const auto a = read(1), b = read(2);
      decltype(read(0)) y(OutElements());
      for (size_t i = 0; i < y.size(); ++i)
        y[i] = condition[which.At(i)] ? a[left.At(i)] : b[right.At(i)];
      return y;
    });
  }
  Evaluated operator()(const op::Cast& cast) const {
    if (in[0].dtype() == DType::kU64 && IsFloat(cast.to)) return Tensors{Make(in[0].ToReals())};
    return InTypeOf(in[0], [](auto read) { return read(0); });
  }
  Evaluated operator()(const op::BitCast& cast) const {
    ASSIGN_OR_RETURN(Tensor copy, Tensor::Allocate(cast.to, OutSizes()));
    std::ranges::copy(in[0].bytes().view, copy.mutable_data<char>());
    return Tensors{copy};
  }
  // Two normal numbers come from two uniform ones by Box and Muller's formula.
  Evaluated operator()(const op::Random& random) const {
    Reals y(RoundUp(OutElements(), 2));
    for (size_t i = 0; i < y.size(); i += 2) {
      const float first = UniformDraw(random.seed, i), second = UniformDraw(random.seed, i + 1),
                  angle = 2 * std::numbers::pi_v<float> * second;
      const float radius = random.normal ? std::sqrt(-2 * std::log(1 - first)) : 0;
      y[i] = random.normal ? radius * std::cos(angle) : first;
      y[i + 1] = random.normal ? radius * std::sin(angle) : second;
    }
    y.resize(OutElements());
    return Tensors{Make(y)};
  }
  Evaluated operator()(const op::FillLike& fill) const {
    return Tensors{Make(Ints(OutElements(), fill.ones))};
  }
  Evaluated operator()(const op::Range&) const {
    return InTypeOf(in[0], [&](auto read) {
      const auto start = read(0)[0], step = read(2)[0];
      decltype(read(0)) y(OutElements());
      // The product alone may overflow an integer, though the sum never does.
      using Number = std::conditional_t<std::is_integral_v<decltype(step)>, uint64_t, double>;
      for (size_t i = 0; i < y.size(); ++i)
        y[i] = static_cast<Number>(start) + static_cast<Number>(i) * static_cast<Number>(step);
      return y;
    });
  }
};

}  // namespace

double ApplyUnary(UnaryKind kind, double alpha, double x) {
  using enum UnaryKind;
  constexpr double kSeluScale = 1.0507009873554805, kSeluAlpha = 1.6732632423543772;
  switch (kind) {
    case kRelu:
      return x < 0 ? 0 : x;
    case kRelu6:
      return std::clamp(x, 0.0, 6.0);
    case kLeakyRelu:
      return x > 0 ? x : alpha * x;
    case kElu:
      return x > 0 ? x : std::expm1(x);
    case kSigmoid:
      return 1 / (1 + std::exp(-x));
    case kTanh:
      return std::tanh(x);
    case kSwish:
      return x / (1 + std::exp(-x));
    case kHardSwish:
      return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    case kGelu:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case kSelu:
      return kSeluScale * (x > 0 ? x : kSeluAlpha * std::expm1(x));
    case kSoftplus:
      return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case kSqrt:
      return std::sqrt(x);
    case kRsqrt:
      return 1 / std::sqrt(x);
    case kReciprocal:
      return 1 / x;
    case kExp:
      return std::exp(x);
    case kLog:
      return std::log(x);
    case kErf:
      return std::erf(x);
    case kSin:
      return std::sin(x);
    case kCos:
      return std::cos(x);
    case kTan:
      return std::tan(x);
    case kAsin:
      return std::asin(x);
    case kAcos:
      return std::acos(x);
    case kAtan:
      return std::atan(x);
    case kSinh:
      return std::sinh(x);
    case kCosh:
      return std::cosh(x);
    case kAsinh:
      return std::asinh(x);
    case kAcosh:
      return std::acosh(x);
    case kAtanh:
      return std::atanh(x);
    case kLog1p:
      return std::log1p(x);
    case kExpm1:
      return std::expm1(x);
    case kFloor:
      return std::floor(x);
    case kCeil:
      return std::ceil(x);
    case kRound:
      return std::nearbyint(x);
    case kAbs:
      return std::abs(x);
    case kNeg:
      return -x;
    case kSign:
      return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x);
    case kSquare:
      return x * x;
    case kNot:
      return x == 0;
    case kIdentity:
      break;
  }
  return x;
}

Ints OrderedInts(const Tensor& tensor) {
  Ints values = tensor.ToInts();
  if (tensor.dtype() == DType::kU64) {
    for (int64_t& value : values) value ^= INT64_MIN;
  }
  return values;
}

std::optional<Evaluated> Elementwise(const Call& call) {
  return VisitIfHandled<Evaluated>(ElementwiseKernels{call}, call.op);
}

}  // namespace grapnel::reference
