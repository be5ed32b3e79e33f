#include <algorithm>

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
  return node.verbatim() != nullptr || node.pinned() || node.conditional() ||
         node.Is<op::Input, op::Output, op::Constant, op::BitCast, op::Random, op::List,
                 op::Quantize, op::Dequantize, op::Composite>() ||
         ReadsOnlyShapes(node.op()) || std::ranges::all_of(node.inputs(), ConstantOf);
}

}  // namespace

absl::Status WidenHalves(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  if (!IsStoredInHalves(graph)) return absl::OkStatus();
  // Each widened node is followed by casts back to halves, which the next one reads past.
  absl::flat_hash_map<const Value*, Value*> wide;
  return rewriter.ForEachNode([&](Node* node) -> absl::Status {
    const auto* cast = node->As<op::Cast>();
    if (KeepsItsHalves(*node)) return absl::OkStatus();
    if (cast != nullptr && IsHalf(cast->to)) {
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
      if (results.back() != widened->output(i)) wide[results.back()] = widened->output(i);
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
