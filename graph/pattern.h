#ifndef GRAPNEL_GRAPH_PATTERN_H_
#define GRAPNEL_GRAPH_PATTERN_H_

#include <cmath>

#include "graph/graph.h"

// Patterns nest like the expressions they find: Mul(Any(&x), Inner(Unary(kSigmoid, Same(&x)))).
// Each is a predicate on a Value*. What they bind is meaningful only after a full match.

namespace grapnel {

// The tensor of a constant that passes may fold, or null.
inline const Tensor* ConstantOf(const Value* value) {
  const auto* constant = value->node()->As<op::Constant>();
  return constant != nullptr && value->node()->waits_on().empty() ? &constant->value : nullptr;
}

// Whether a rewrite of its reader can do away with the value: nothing else reads or orders it.
inline bool IsAbsorbable(const Value* value) {
  return value->uses().size() == 1 && !value->node()->pinned();
}

namespace match {

inline auto Any(Value** bound) {
  return [=](Value* value) {
    *bound = value;
    return true;
  };
}

// The value that an Any to its left bound.
inline auto Same(Value* const* bound) {
  return [=](Value* value) { return value == *bound; };
}

// A constant whose elements all equal `number`, within a relative `tolerance`.
inline auto Number(double number, double tolerance = 0) {
  return [=](Value* value) {
    const Tensor* tensor = ConstantOf(value);
    return tensor != nullptr && tensor->elements() > 0 &&
           std::abs(tensor->FirstReal() - number) <= tolerance * std::abs(number) &&
           tensor->IsUniform();
  };
}

inline auto AnyScalar(double* bound) {
  return [=](Value* value) {
    const Tensor* tensor = ConstantOf(value);
    if (tensor == nullptr || tensor->elements() != 1) return false;
    *bound = tensor->FirstReal();
    return true;
  };
}

auto Inner(auto pattern) {
  return [=](Value* value) { return IsAbsorbable(value) && pattern(value); };
}

auto AnyOf(auto... patterns) {
  return [=](Value* value) { return (patterns(value) || ...); };
}

auto Unary(UnaryKind kind, auto operand) {
  return [=](Value* value) {
    const Node* node = value->node();
    const auto* unary = node->As<op::Unary>();
    return unary != nullptr && unary->kind == kind && !node->pinned() && operand(node->input(0));
  };
}

// Tries both operand orders where the op commutes.
auto Binary(BinaryKind kind, auto a, auto b) {
  using enum BinaryKind;
  const bool commutes = kind == kAdd || kind == kMul || kind == kMax || kind == kMin;
  return [=](Value* value) {
    const Node* node = value->node();
    const auto* binary = node->As<op::Binary>();
    if (binary == nullptr || binary->kind != kind || node->pinned()) return false;
    return (a(node->input(0)) && b(node->input(1))) ||
           (commutes && a(node->input(1)) && b(node->input(0)));
  };
}

auto Add(auto a, auto b) { return Binary(BinaryKind::kAdd, a, b); }
auto Sub(auto a, auto b) { return Binary(BinaryKind::kSub, a, b); }
auto Mul(auto a, auto b) { return Binary(BinaryKind::kMul, a, b); }
auto Div(auto a, auto b) { return Binary(BinaryKind::kDiv, a, b); }
auto Max(auto a, auto b) { return Binary(BinaryKind::kMax, a, b); }
auto Min(auto a, auto b) { return Binary(BinaryKind::kMin, a, b); }

}  // namespace match
}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_PATTERN_H_
