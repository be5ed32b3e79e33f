#include <algorithm>
#include <numeric>

#include "graph/addressing/indexing.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"

// Models pass between images, tokens and heads by chains of reshapes and transposes, and each
// transpose is a pass over memory. Following the indices through a whole chain leaves one or none:
//
//   transpose(reshape(transpose(x[1,7,7,64], 0,3,1,2), [1,64,49]), 0,2,1)  ->  reshape(x,
//   [1,49,64])
//
// A transpose also moves past the ops that cut it into parts, so that attention, which reads its
// operands by stride, can take it:
//
//   squeeze(split(transpose(qkv)))  ->  transpose(squeeze(split(qkv)))

namespace grapnel::passes {
namespace {

// So many elements, which lie `stride` apart in the chain's first operand.
struct IndexRun {
  int64_t size, stride;
};
using IndexRuns = std::vector<IndexRun>;

// Appends a run, as part of the last one if it continues that.
void AppendRun(IndexRuns& runs, IndexRun run) {
  if (!runs.empty() && runs.back().stride == run.size * run.stride) {
    runs.back() = {runs.back().size * run.size, run.stride};
  } else if (run.size > 1) {
    runs.push_back(run);
  }
}

// Shares the runs out among axes of these sizes. Empty if a run does not divide where an axis ends.
std::optional<std::vector<IndexRuns>> RunsByAxis(IndexRuns runs, const Ints& sizes) {
  std::vector<IndexRuns> axes(sizes.size());
  size_t next = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    for (int64_t left = sizes[axis]; left > 1;) {
      IndexRun& run = runs[next];
      const int64_t taken = std::min(left, run.size);
      if (std::max(left, run.size) % taken != 0) return std::nullopt;
      run.size /= taken, left /= taken;
      axes[axis].push_back({taken, run.stride * run.size});
      next += run.size == 1;
    }
  }
  return axes;
}

// Empty unless the node is a transpose by a constant.
std::optional<Ints> PermutationOf(const Node& node) {
  if (!node.Is<op::Transpose>() || node.pinned() || node.conditional() ||
      ConstantOf(node.input(1)) == nullptr || !node.input(0)->shape().ranked() ||
      MayHaveEffects(node.input(0)->node()->op()))
    return std::nullopt;
  Ints order = ConstantOf(node.input(1))->ToInts();
  for (int64_t& axis : order) axis = *ResolveAxis(axis, std::ssize(order));
  return order;
}

bool IsPlainView(const Node& node) {
  return node.Is<op::Reshape, op::Squeeze, op::ExpandDims>() && !node.pinned() &&
         !node.conditional() && !MayHaveEffects(node.input(0)->node()->op());
}

// The runs in which the chain's result reads its first operand. Its nodes come in order.
std::optional<IndexRuns> FollowIndices(const std::vector<const Node*>& transposes) {
  IndexRuns runs;
  AppendRun(runs, {transposes[0]->output()->shape().elements().value(), 1});
  for (const Node* transpose : transposes) {
    const auto axes = RunsByAxis(runs, transpose->input(0)->shape().sizes());
    if (!axes) return std::nullopt;
    runs.clear();
    const Ints order = *PermutationOf(*transpose);
    for (const int64_t axis : order) {
      for (const IndexRun& run : (*axes)[axis]) AppendRun(runs, run);
    }
  }
  return runs;
}

// The transpose keeps the result's own axes where it can, since attention looks for those.
Value* Gathered(Builder& build, Value* x, const IndexRuns& runs, const Ints& sizes) {
  if (runs.size() <= 1) return build.Reshape(x, sizes);
  IndexRuns axes;
  for (const IndexRuns& axis : RunsByAxis(runs, sizes).value_or(std::vector(1, runs))) {
    if (axis.empty()) axes.push_back({1, kSaturated});
    axes.insert(axes.end(), axis.begin(), axis.end());
  }
  Ints in_memory(axes.size()), dims;
  std::iota(in_memory.begin(), in_memory.end(), 0);
  std::ranges::stable_sort(in_memory, std::greater(), [&](int64_t i) { return axes[i].stride; });
  for (const int64_t i : in_memory) dims.push_back(axes[i].size);
  return build.Reshape(build.Transpose(build.Reshape(x, dims), InversePermutation(in_memory)),
                       sizes);
}

bool MovesKnownElements(const Node& transpose) {
  const Shape& shape = transpose.output()->shape();
  return shape.is_static() && shape.elements() != 0;
}

absl::Status JoinChain(Rewriter& rewriter, Node* last) {
  // The views that lie between two transposes are few, and the walk must not grow with the graph.
  constexpr int kLongestChain = 16;
  if (!MovesKnownElements(*last)) return absl::OkStatus();
  std::vector<const Node*> transposes = {last};
  const Value* value = last->input(0);
  for (int i = 0; i < kLongestChain; ++i, value = value->node()->input(0)) {
    if (PermutationOf(*value->node()) && value->node()->input(0)->shape().is_static()) {
      transposes.insert(transposes.begin(), value->node());
    } else if (!IsPlainView(*value->node())) {
      break;
    }
  }
  for (; transposes.size() > 1; transposes.erase(transposes.begin())) {
    const std::optional<IndexRuns> runs = FollowIndices(transposes);
    if (!runs) continue;
    Builder build(rewriter.graph(), *last);
    return rewriter.Replace(
        last, build,
        Gathered(build, transposes[0]->input(0), *runs, last->output()->shape().sizes()));
  }
  return absl::OkStatus();
}

Ints WithoutAxis(Ints order, int64_t position) {
  const int64_t dropped = order[position];
  order.erase(order.begin() + position);
  for (int64_t& axis : order) axis -= axis > dropped;
  return order;
}

// Which operand a cut takes its data from, and along which axis, if it is a constant one.
struct AxisCut {
  int data = 0, axis_operand = -1;
  int64_t axis = 0;
  bool drops_axis = true;
};

std::optional<AxisCut> AxisCutOf(const Node& node) {
  if (node.pinned() || node.conditional()) return std::nullopt;
  if (const auto* unpack = node.As<op::Unpack>()) return AxisCut{.axis = unpack->axis};
  if (const auto* squeeze = node.As<op::Squeeze>(); squeeze && squeeze->axes.size() == 1)
    return AxisCut{.axis = squeeze->axes[0]};
  AxisCut cut{.axis_operand = 2};
  if (const auto* split = node.As<op::Split>()) {
    cut = {split->sized ? 0 : 1, split->sized ? 2 : 0, 0, /*drops_axis=*/false};
  } else if (!node.Is<op::Gather>() || node.As<op::Gather>()->batch_dims != 0 ||
             node.input(1)->shape().rank() != 0) {
    return std::nullopt;
  }
  if (ConstantOf(node.input(cut.axis_operand)) == nullptr) return std::nullopt;
  cut.axis = ConstantOf(node.input(cut.axis_operand))->ToInts()[0];
  return cut;
}

absl::Status SinkPastCut(Rewriter& rewriter, Node* node, const AxisCut& cut) {
  const Value* data = node->input(cut.data);
  const std::optional<Ints> order = PermutationOf(*data->node());
  // Each element must still be moved only once, and whole rows at a time.
  if (!order || order->empty() || order->back() != std::ssize(*order) - 1 ||
      !std::ranges::all_of(data->uses(), [](const Use& use) { return !!AxisCutOf(*use.node); }))
    return absl::OkStatus();
  const int position = *ResolveAxis(cut.axis, std::ssize(*order));
  const int64_t axis = (*order)[position];
  if (axis == order->back()) return absl::OkStatus();
  Builder build(rewriter.graph(), *node);
  Op op = node->op();
  std::vector<Value*> inputs = node->inputs();
  inputs[cut.data] = data->node()->input(0);
  if (auto* unpack = std::get_if<op::Unpack>(&op)) unpack->axis = axis;
  if (auto* squeeze = std::get_if<op::Squeeze>(&op)) squeeze->axes = {axis};
  if (cut.axis_operand >= 0)
    inputs[cut.axis_operand] = build.Constant("axis", Tensor::Scalar(DType::kI32, axis));
  const Node* moved = build.AddNode("before_transpose", op, inputs);
  RETURN_IF_ERROR(build.status());
  std::vector<Value*> results(node->output_count());
  for (size_t i = 0; i < results.size(); ++i) {
    if (!node->output(i)->uses().empty())
      results[i] = build.Transpose(moved->output(i),
                                   cut.drops_axis ? WithoutAxis(*order, position) : *order);
  }
  RETURN_IF_ERROR(build.status());
  rewriter.Replace(node, results);
  return absl::OkStatus();
}

}  // namespace

absl::Status SimplifyTransposes(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    if (PermutationOf(*node)) return JoinChain(rewriter, node);
    const std::optional<AxisCut> cut = AxisCutOf(*node);
    return cut ? SinkPastCut(rewriter, node, *cut) : absl::OkStatus();
  });
}

// One that moves nothing but axes of size 1 is a reshape.
absl::Status ReshapeIdleTransposes(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    if (!PermutationOf(*node) || !MovesKnownElements(*node)) return absl::OkStatus();
    const std::optional<IndexRuns> runs = FollowIndices({node});
    if (!runs || runs->size() > 1) return absl::OkStatus();
    Builder build(rewriter.graph(), *node);
    return rewriter.Replace(node, build,
                            build.Reshape(node->input(0), node->output()->shape().sizes()));
  });
}

}  // namespace grapnel::passes
