#include "plan/tables/gpu_storage.h"

#include <algorithm>
#include <ranges>

#include "base/status.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "plan/execution_plan.h"
#include "plan/tables/kernel_tables.h"

// Half precision ends at 65504, so the square of 256 and a mask of -1e9 are infinite in it. A value
// is therefore narrowed only for one of four reasons:
//
//   - Only products read it, and they would round it anyway.
//   - It is an image or a sequence that a product made.
//   - Its op keeps the magnitude of its operands, and they are narrow already.
//   - A norm made it, which bounds it, and a product is among its readers.
//
// So statistics, squares, exponentials, masks and casts stay in f32, and so does what they are
// combined with, as under PyTorch's autocast. What the host reads is never narrowed.

namespace grapnel {
namespace {

using ValueSet = absl::flat_hash_set<const Value*>;

bool IsAttention(const Node& node) {
  const auto* composite = node.As<op::Composite>();
  return composite != nullptr && composite->kind == CompositeKind::kAttention;
}

bool IsMultiplied(const Node& node, int operand) {
  if (node.Is<op::Conv, op::MatMul>()) return operand < 2;
  if (node.Is<op::ConvBackpropInput>()) return operand == 1 || operand == 2;
  // The gradient of the bias beside a filter's is a plain sum of dy, which may be rounded too.
  if (node.Is<op::ConvBackpropFilter>()) return operand != 1;
  return IsAttention(node) && operand < 3;
}

bool KeepsMagnitude(UnaryKind kind) {
  return IsActivation(kind) || kind == UnaryKind::kNeg || kind == UnaryKind::kAbs;
}

// A product of two different values is mostly a gate, and one of a value with itself a square.
bool KeepsMagnitude(BinaryKind kind, bool has_equal_operands) {
  using enum BinaryKind;
  constexpr BinaryKind kKinds[] = {kAdd,       kSub,           kMax,     kMin,         kReluGrad,
                                   kRelu6Grad, kLeakyReluGrad, kEluGrad, kSigmoidGrad, kTanhGrad};
  return std::ranges::count(kKinds, kind) > 0 || (kind == kMul && !has_equal_operands);
}

bool IsNormForProducts(const Node& node) {
  const auto* composite = node.As<op::Composite>();
  return composite != nullptr &&
         (composite->kind == CompositeKind::kLayerNorm ||
          composite->kind == CompositeKind::kRmsNorm) &&
         std::ranges::any_of(node.output()->uses(), [](const auto& use) {
           const auto& [reader, operand] = use;
           return IsMultiplied(*reader, operand);
         });
}

// By any reason but the first.
bool MakesNarrowResult(const Node& node, int output, const ValueSet& narrowed) {
  const auto is_narrow = [&](const Value* value) {
    return value->dtype() != DType::kF32 || narrowed.contains(value);
  };
  const int side = LocateEpilogue(node.op(), node.inputs().size()).side;
  if (node.output(output)->shape().rank() < 3 || (side >= 0 && !is_narrow(node.input(side))))
    return false;
  if (node.Is<op::Conv, op::ConvBackpropInput, op::MatMul>() || IsAttention(node) ||
      IsNormForProducts(node))
    return true;
  const auto* composite = node.As<op::Composite>();
  if (node.Is<op::Affine, op::BiasAdd, op::BatchNorm, op::BatchNormGrad>() ||
      (composite != nullptr && composite->kind != CompositeKind::kChain))
    return is_narrow(node.input(0));
  if (!std::ranges::all_of(node.inputs(), is_narrow)) return false;
  if (const auto* unary = node.As<op::Unary>()) return KeepsMagnitude(unary->kind);
  if (const auto* binary = node.As<op::Binary>())
    return KeepsMagnitude(binary->kind, node.input(0) == node.input(1));
  return node.Is<op::AddN, op::Pool, op::PoolGrad, op::Select, op::Patches, op::Pad,
                 op::Gather>() ||
         IsStridedCopy(node.op(), OperandFacts(node));
}

}  // namespace

absl::StatusOr<ValueSet> ValuesToNarrow(const Graph& graph,
                                        const std::vector<KernelChoice>& kernels) {
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  ValueSet read_by_host, read_unrounded, narrowed;
  for (const Node* node : std::views::reverse(order)) {
    if (ReadsOnlyShapes(node->op())) continue;
    const bool on_host = node->Is<op::Output>() || kernels[node->id()].leaves_card;
    for (int i = 0; i < node->inputs().size(); ++i) {
      const Value* view =
          IsView(node->op()) && i < node->output_count() ? node->output(i) : nullptr;
      if (on_host || read_by_host.contains(view)) read_by_host.insert(node->input(i));
      if (view != nullptr ? read_unrounded.contains(view) : !IsMultiplied(*node, i))
        read_unrounded.insert(node->input(i));
    }
  }
  for (const Node* node : order) {
    const KernelChoice& kernel = kernels[node->id()];
    const bool is_on_card =
        kernel.id != KernelId::kNone && kernel.id != KernelId::kUnknown && !kernel.leaves_card;
    for (int i = 0; i < node->output_count(); ++i) {
      const Value* value = node->output(i);
      const bool only_multiplied = !value->uses().empty() && !read_unrounded.contains(value);
      const bool narrows = IsView(node->op())
                               ? narrowed.contains(node->input(i))
                               : is_on_card && value->dtype() == DType::kF32 &&
                                     !read_by_host.contains(value) &&
                                     (only_multiplied || MakesNarrowResult(*node, i, narrowed));
      if (narrows) narrowed.insert(value);
    }
  }
  return narrowed;
}

// cuDNN's leading engines without tensor cores work channels first, and given channels last they
// transpose the input and the output of every layer. So a stretch of convolutions keeps its images
// channels first. Each layer on its border then pays for a transpose of ours, which is worth it
// only if more layers lie within.
ValueSet ValuesToStoreChannelsFirst(const Graph& graph, const std::vector<KernelChoice>& kernels) {
  const auto is_dense_conv = [&](const Node* node) {
    const KernelChoice& kernel = kernels[node->id()];
    return node->Is<op::Conv>() && kernel.id == KernelId::kCudnn && !kernel.converts &&
           node->output()->dtype() == DType::kF32 && node->output()->shape().rank() == 4 &&
           node->input(0)->shape()[3] == node->input(1)->shape()[2];
  };
  const auto images_of = [](const Node* conv) {
    std::vector<const Value*> images = {conv->input(0), conv->output()};
    const int side = LocateEpilogue(conv->op(), conv->inputs().size()).side;
    if (side >= 0 && conv->input(side)->shape() == conv->output()->shape())
      images.push_back(conv->input(side));
    return images;
  };
  const auto is_free_to_choose = [&](const Value* value) {
    return is_dense_conv(value->node()) && std::ranges::all_of(value->uses(), [&](const Use& use) {
             return is_dense_conv(use.node) && std::ranges::count(images_of(use.node), value) ==
                                                   std::ranges::count(use.node->inputs(), value);
           });
  };
  ValueSet chosen;
  std::vector<bool> seen(graph.id_limit());
  for (const Node* start : graph.nodes()) {
    if (!is_dense_conv(start) || seen[start->id()]) continue;
    std::vector<const Node*> stretch;
    const auto reach = [&](const Node* conv) {
      if (!seen[conv->id()]) stretch.push_back(conv);
      seen[conv->id()] = true;
    };
    reach(start);
    ValueSet inner;
    size_t layers_within = 0;
    for (size_t i = 0; i < stretch.size(); ++i) {
      const std::vector<const Value*> images = images_of(stretch[i]);
      for (const Value* image : images) {
        if (inner.contains(image) || !is_free_to_choose(image)) continue;
        inner.insert(image);
        reach(image->node());
        for (const Use& use : image->uses()) reach(use.node);
      }
      layers_within +=
          std::ranges::all_of(images, [&](const Value* image) { return inner.contains(image); });
    }
    if (2 * layers_within > stretch.size()) chosen.merge(inner);
  }
  return chosen;
}

}  // namespace grapnel
