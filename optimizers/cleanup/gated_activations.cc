#include <numbers>

#include "base/enum_names.h"
#include "graph/editing/pattern.h"
#include "optimizers/passes.h"

// Exporters spell these activations in several ops. As one op, each takes one pass, and can join
// the epilogue of the product before it.

namespace grapnel::passes {
namespace {

using match::Add, match::Any, match::AnyOf, match::Div, match::Inner, match::Mul, match::Number,
    match::Same, match::Sub, match::Unary;
using enum UnaryKind;

// Files hold irrational constants in f32, and write a scale as a product or as a quotient.
auto Times(double factor, auto pattern) {
  constexpr double kTolerance = 1e-6;
  return AnyOf(Mul(pattern, Number(factor, kTolerance)),
               Div(pattern, Number(1 / factor, kTolerance)));
}

// x * gate * factor, in any association. The gate binds x.
auto Gated(auto gate, double factor, Value* const* x) {
  return AnyOf(Times(factor, Inner(Mul(gate, Same(x)))), Mul(Inner(Times(factor, gate)), Same(x)),
               Mul(gate, Inner(Times(factor, Same(x)))));
}

// x * sigmoid(x)
auto SwishOf(Value** x) { return Mul(Any(x), Inner(Unary(kSigmoid, Same(x)))); }

// x * relu6(x + 3) / 6
auto HardSwishOf(Value** x) {
  return Gated(Inner(Unary(kRelu6, Inner(Add(Any(x), Number(3))))), 1.0 / 6, x);
}

// x * (1 + erf(x / sqrt 2)) / 2, which Keras writes with 1 - erf(-x / sqrt 2)
auto GeluOf(Value** x) {
  const auto erf_of = [](auto pattern) {
    return Inner(Unary(kErf, Inner(Times(1 / std::numbers::sqrt2, pattern))));
  };
  const auto gate = Inner(
      AnyOf(Add(erf_of(Any(x)), Number(1)), Sub(Number(1), erf_of(Inner(Unary(kNeg, Any(x)))))));
  return Gated(gate, 0.5, x);
}

// x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2
auto GeluTanhOf(Value** x) {
  const auto square = Inner(AnyOf(Unary(kSquare, Same(x)), Mul(Same(x), Same(x))));
  const auto cube =
      Inner(AnyOf(match::Binary(BinaryKind::kPow, Same(x), Number(3)), Mul(square, Same(x))));
  const auto sum = Inner(Add(Any(x), Inner(Times(0.044715, cube))));
  const auto curve = Inner(Unary(kTanh, Inner(Times(std::sqrt(2 / std::numbers::pi), sum))));
  return Gated(Inner(Add(curve, Number(1))), 0.5, x);
}

// Calls visit(node, kind, pattern) for each node that could end an activation. Patterns bind `x`.
absl::Status ForEachSpelling(Rewriter& rewriter, Value** x, auto visit) {
  const auto swish = SwishOf(x);
  const auto hard_swish = HardSwishOf(x);
  const auto gelu = GeluOf(x);
  const auto gelu_tanh = GeluTanhOf(x);
  return rewriter.ForEachNode([&](Node* node) {
    absl::Status status;
    const auto offer = [&](UnaryKind kind, const auto& pattern) {
      if (!node->removed()) status.Update(visit(node, kind, pattern));
    };
    if (!node->Is<op::Binary>() || node->output()->dtype() != DType::kF32) return status;
    offer(kSwish, swish);
    offer(kHardSwish, hard_swish);
    // A standard file may spell these out again. A runtime that fuses epilogues knows its own
    // exporter's spelling. Others know ours of the exact GELU, but not that of every exporter.
    const bool stays_whole = !rewriter.writes_standard() || rewriter.dialect().has_whole_gelu;
    if (stays_whole || !rewriter.dialect().fuses_epilogues) offer(kGelu, gelu);
    if (stays_whole) offer(kGeluTanh, gelu_tanh);
    return status;
  });
}

}  // namespace

absl::Status FindGatedActivations(Rewriter& rewriter) {
  Value* x = nullptr;
  return ForEachSpelling(rewriter, &x, [&](Node* node, UnaryKind kind, const auto& pattern) {
    // A constant operand may broadcast x to a larger shape, which the one op would lose.
    if (!pattern(node->output()) || x->facts.type != node->output()->facts.type)
      return absl::OkStatus();
    Builder build(rewriter.graph(), *node);
    return rewriter.Replace(node, build, build.Unary(kind, x));
  });
}

absl::Status ExplainGatedActivations(Rewriter& rewriter) {
  Value* x = nullptr;
  return ForEachSpelling(rewriter, &x, [&](Node* node, UnaryKind kind, const auto& pattern) {
    if (const std::optional<std::string> reason = pattern.NearMiss(node->output()))
      rewriter.RecordRefusal(node, NameOf(kind), *reason);
    return absl::OkStatus();
  });
}

}  // namespace grapnel::passes
