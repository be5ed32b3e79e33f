#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "graph/editing/builder.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"

// A CPU computes f16 and bf16 in f32. Rounding back after each op would cost two conversions, and
// would keep every fusion away. So a model that is stored in 16 bits keeps its activations in f32,
// as ONNX Runtime does. Its weights stay narrow behind a cast, which a matmul then takes in.
//
//   f16: add(matmul(x, w), b)  ->  cast(add(matmul(cast(x), cast(w)), cast(b)), f16)
//
// Two kinds of rounding stay, since a model can tell that they happened: that of a value which is
// tested, as IsInf tests for an overflow, and that of a cast which the model itself asks for.

namespace grapnel::passes {
namespace {

// A small graph may round to 16 bits on purpose, and gains little.
bool IsStoredInHalves(const Graph& graph) {
  constexpr int64_t kLeastElements = 1 << 18;
  int64_t halves = 0, floats = 0;
  for (const Node* node : graph.NodesOf<op::Constant>()) {
    const Tensor& value = node->As<op::Constant>()->value;
    if (IsFloat(value.dtype())) (IsHalf(value.dtype()) ? halves : floats) += value.elements();
  }
  return halves >= kLeastElements && halves > floats;
}

// A constant stays one, so that a kernel can pack it.
Value* InFloats(Graph& graph, Value* value) {
  Builder build(graph, value->node()->name());
  const Tensor* weights = ConstantOf(value);
  if (weights == nullptr) return build.Cast(value, DType::kF32);
  return build.Constant("wide",
                        Tensor::FromReals(DType::kF32, weights->dims(), weights->ToReals()));
}

// These give halves whatever they read, or must read what they always did.
bool KeepsItsHalves(const Node& node) {
  if (node.Is<op::Gather>() && ConstantOf(node.input(0)) != nullptr) return true;
  // A cache that grows in place is extended without being read.
  if (node.Is<op::Concat>() && node.input(0)->node()->Is<op::Input>() &&
      node.inputs().back()->facts.KnownScalar() == 0)
    return true;
  return node.verbatim() != nullptr || node.pinned() || node.conditional() ||
         node.Is<op::Input, op::Output, op::Constant, op::BitCast, op::Random, op::List,
                 op::Quantize, op::Dequantize, op::Composite>() ||
         ReadsOnlyShapes(node.op()) || std::ranges::all_of(node.inputs(), ConstantOf);
}

// Whether a change within an operand's rounding, or an overflow, can change its result altogether.
bool TestsItsOperands(const Node& node) {
  using enum UnaryKind;
  if (const auto* unary = node.As<op::Unary>())
    return unary->kind == kFloor || unary->kind == kCeil || unary->kind == kRound ||
           unary->kind == kSign;
  // Rounding neither makes nor hides a NaN, which is all that comparing x with x finds.
  if (node.Is<op::Binary>() && node.input(0) == node.input(1)) return false;
  return !node.Is<op::Quantize>() && !ReadsOnlyShapes(node.op()) &&
         !std::ranges::all_of(node.output_types(), IsFloat, &Type::dtype);
}

// The reals that reach a test with no rounding to 16 bits on the way.
absl::StatusOr<absl::flat_hash_set<const Value*>> TestedValues(Rewriter& rewriter) {
  absl::flat_hash_set<const Value*> tested;
  RETURN_IF_ERROR(rewriter.ForEachNodeBackwards([&](Node* node) {
    bool leads_to_test = TestsItsOperands(*node);
    for (int i = 0; i < node->output_count(); ++i)
      leads_to_test |= tested.contains(node->output(i)) && !IsHalf(node->output(i)->dtype());
    for (const Value* input : node->inputs()) {
      if (leads_to_test && IsFloat(input->dtype())) tested.insert(input);
    }
    return absl::OkStatus();
  }));
  return tested;
}

// A softmax's result, or a row over its own deviation.
bool IsNormalized(const Value* value) {
  const auto is = [](const Value* result, UnaryKind kind) {
    const auto* unary = result->node()->As<op::Unary>();
    return unary != nullptr && unary->kind == kind;
  };
  const auto is_inverse_root = [&](const Value* factor) {
    const Node& node = *factor->node();
    const auto* binary = node.As<op::Binary>();
    const bool divides = binary != nullptr && binary->kind == BinaryKind::kDiv;
    return is(factor, UnaryKind::kRsqrt) || ((divides || is(factor, UnaryKind::kReciprocal)) &&
                                             is(node.inputs().back(), UnaryKind::kSqrt));
  };
  const Node& node = *value->node();
  const auto* binary = node.As<op::Binary>();
  return node.Is<op::Softmax>() || is_inverse_root(value) ||
         (binary != nullptr && binary->kind == BinaryKind::kMul &&
          std::ranges::any_of(node.inputs(), is_inverse_root));
}

// Whether a cast to 16 bits must round. One that has no name in its file only ends an op that is
// computed in f32. And models compute softmaxes and norms in f32 for safety, and go back to 16 bits
// for the next op: such a cast cannot overflow, and is the rounding that any 16-bit op would make.
bool IsDeliberateCast(const Node& cast) {
  const Value* source = cast.input(0);
  if ((source->aliases.empty() && cast.notes.annotations.empty()) ||
      source->dtype() == DType::kBool)
    return false;
  return !IsNormalized(source) || std::ranges::any_of(cast.output()->uses(), [](const Use& use) {
    return use.node->Is<op::Cast>();
  });
}

}  // namespace

absl::Status WidenHalves(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  if (!IsStoredInHalves(graph)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const absl::flat_hash_set<const Value*> tested, TestedValues(rewriter));
  absl::flat_hash_set<const Node*> deliberate;
  for (const Node* cast : graph.NodesOf<op::Cast>()) {
    if (IsDeliberateCast(*cast)) deliberate.insert(cast);
  }
  // Each widened node is followed by casts back to halves, which the next one reads past.
  absl::flat_hash_map<const Value*, Value*> wide;
  return rewriter.ForEachNode([&](Node* node) -> absl::Status {
    const auto* cast = node->As<op::Cast>();
    if (KeepsItsHalves(*node)) return absl::OkStatus();
    if (cast != nullptr && IsHalf(cast->to)) {
      if (deliberate.contains(node) || tested.contains(node->output())) return absl::OkStatus();
      Builder build(graph, *node);
      Value* given = wide.contains(node->input(0)) ? wide[node->input(0)] : node->input(0);
      wide[node->output()] = build.Cast(given, DType::kF32);
      return build.status();
    }
    if (std::ranges::none_of(node->inputs(), IsHalf, &Value::dtype)) return absl::OkStatus();
    Builder build(graph, *node);
    std::vector<Value*> inputs = node->inputs();
    for (Value*& input : inputs) {
      if (!IsHalf(input->dtype())) continue;
      if (!wide.contains(input)) wide[input] = Builder(graph, *node).Cast(input, DType::kF32);
      input = wide[input];
    }
    Node* widened = build.AddNode("wide", node->op(), inputs);
    if (widened == nullptr) return Unsupported(build.status().message());
    widened->notes.replaced = NamesBehind({node});
    std::vector<Value*> results;
    for (int i = 0; i < node->output_count(); ++i) {
      results.push_back(build.Cast(widened->output(i), node->output(i)->dtype()));
      if (results.back() != widened->output(i) && !tested.contains(node->output(i)))
        wide[results.back()] = widened->output(i);
    }
    RETURN_IF_ERROR(build.status());
    rewriter.Replace(node, results);
    return absl::OkStatus();
  });
}

// What is still in 16 bits rounds after every op. Its kernel computes in f32 all the same, so the
// conversions become nodes with prices of their own, and readers of one value share its widening.
absl::Status SpellOutWidening(Rewriter& rewriter) {
  if (rewriter.awaits_sizes) return absl::OkStatus();
  absl::flat_hash_map<const Value*, Value*> wide;
  return rewriter.ForEachNode([&](Node* node) -> absl::Status {
    if (node->pinned() || node->conditional() || node->verbatim() != nullptr ||
        std::ranges::none_of(node->inputs(), IsHalf, &Value::dtype) ||
        !rewriter.Price(*node).kernel.converts)
      return absl::OkStatus();
    std::vector<Value*> inputs = node->inputs();
    for (Value*& input : inputs) {
      if (!IsHalf(input->dtype())) continue;
      Value*& widened = wide[input];
      if (widened == nullptr || widened->node()->removed())
        widened = InFloats(rewriter.graph(), input);
      input = widened;
    }
    Builder build(rewriter.graph(), *node);
    Node* computed = build.AddNode("wide", node->op(), inputs);
    if (computed == nullptr) return Unsupported(build.status().message());
    computed->notes.replaced = NamesBehind({node});
    std::vector<Value*> results(node->output_count());
    for (int i = 0; i < node->output_count(); ++i)
      results[i] = build.Cast(computed->output(i), node->output(i)->dtype());
    RETURN_IF_ERROR(build.status());
    rewriter.Replace(node, results);
    return absl::OkStatus();
  });
}

}  // namespace grapnel::passes
