#include <algorithm>

#include "graph/editing/expression.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"

namespace grapnel::passes {
namespace {

// Whether a gather's indices are 0, 1, 2 and so on. With as many as there are places, it takes all.
bool CountsFromZero(const Value& indices) {
  const Node& source = *indices.node();
  if (source.Is<op::Range>())
    return source.input(0)->facts.KnownScalar() == 0 && source.input(2)->facts.KnownScalar() == 1;
  return indices.facts.constant && indices.shape().rank() == 1 &&
         indices.facts.constant->ToInts() == Iota(0, indices.facts.constant->elements());
}

// Whether the node's one output always equals its first operand.
bool ChangesNothing(const Node& node) {
  if (node.output_count() != 1 || node.inputs().empty()) return false;
  // Such an operand may be what keeps the node from running.
  if (std::any_of(node.inputs().begin() + 1, node.inputs().end(),
                  [](const Value* value) { return value->node()->conditional(); }))
    return false;
  if (node.Is<op::Cast>()) return node.output()->dtype() == node.input(0)->dtype();
  if (node.Is<op::AddN, op::Concat>()) return node.inputs().size() == (node.Is<op::AddN>() ? 1 : 2);
  if (node.output()->facts.type != node.input(0)->facts.type) return false;
  if (node.Is<op::Gather>())
    return node.As<op::Gather>()->batch_dims == 0 && CountsFromZero(*node.input(1));
  if (node.Is<op::Transpose, op::StridedSlice>()) {
    const std::optional<Ints> order = node.inputs().back()->facts.KnownInts();
    const bool forward =
        order && std::ranges::all_of(*order, [](int64_t entry) { return entry >= 0; });
    return forward && (node.Is<op::StridedSlice>() || std::ranges::is_sorted(*order));
  }
  return node
      .Is<op::Reshape, op::Squeeze, op::BroadcastTo, op::Tile, op::Slice, op::Pad, op::Reduce>();
}

// As a gradient's sum over a batch of one does.
bool SumsSingleElements(const Node& node) {
  return node.Is<op::Reduce>() && !node.pinned() && !node.conditional() &&
         node.output()->shape().is_static() &&
         node.input(0)->shape().elements() == node.output()->shape().elements();
}

// An opaque node's output may be a reference to a variable, of which an identity takes a snapshot.
Value* Forwardable(Value* value) {
  const op::Verbatim* op = value->node()->verbatim();
  return op != nullptr && !op->pure ? nullptr : value;
}

}  // namespace

absl::Status RemoveIdentities(Rewriter& rewriter) {
  return rewriter.ForEachNode([&](Node* node) {
    if (!rewriter.writes_standard() && SumsSingleElements(*node)) {
      Builder build(rewriter.graph(), *node);
      return rewriter.Replace(node, build,
                              build.Reshape(node->input(0), node->output()->shape().sizes()));
    }
    const auto* identity = node->As<op::Identity>();
    if (node->pinned() || (identity == nullptr && !ChangesNothing(*node))) return absl::OkStatus();
    // Whoever loads a standard graph may still differentiate it.
    if (identity != nullptr && identity->stops_gradient &&
        (rewriter.writes_standard() || rewriter.awaits_gradients))
      return absl::OkStatus();
    // Each output waits on every operand, which matters only if one of the others has effects.
    const auto effects = std::ranges::count_if(
        node->inputs(), [&](const Value* value) { return rewriter.FollowsOpaque(value->node()); });
    std::vector<Value*> values;
    for (int i = 0; i < node->output_count(); ++i) {
      const bool waits_on_others =
          effects > (rewriter.FollowsOpaque(node->input(i)->node()) ? 1 : 0);
      values.push_back(waits_on_others ? nullptr : Forwardable(node->input(i)));
    }
    rewriter.Replace(node, values);
    return absl::OkStatus();
  });
}

}  // namespace grapnel::passes
