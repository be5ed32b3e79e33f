#include "runtime/verification/nudge.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/status.h"
#include "graph/editing/builder.h"
#include "kernels/draws.h"

namespace grapnel {
namespace {

// Between -1 and 1. It is drawn from the number's bits, so a verdict repeats.
double Direction(double number, int turn) {
  constexpr int kPairs = Nudge::kTurns / 2;
  const double draw = 2 * UniformDraw(std::bit_cast<int64_t>(number), turn % kPairs) - 1;
  return turn < kPairs ? draw : -draw;
}

// A smaller constant may decide a size, as a Resize's scales do. And every graph quantizes its
// constants alike.
bool IsWeight(const Node& constant) {
  constexpr int64_t kLeastElements = 16;
  return constant.As<op::Constant>()->value.elements() >= kLeastElements &&
         std::ranges::none_of(constant.output()->uses(), &Node::Is<op::Quantize>, &Use::node);
}

}  // namespace

Nudge::Nudge(const Graph& graph, double share, int turn)
    : graph_(graph),
      share_(share),
      turn_(turn),
      moves_halves_(std::ranges::any_of(graph.nodes(), [](const Node* node) {
        return node->Is<op::Conv, op::MatMul, op::Binary, op::Unary>() &&
               IsHalf(node->output()->dtype());
      })) {}

Tensor Nudge::Moved(const Tensor& tensor) const {
  const DType dtype = tensor.dtype();
  if (!IsFloat(dtype) || (IsHalf(dtype) && !moves_halves_)) return tensor;
  const double share = dtype == DType::kF16 ? 0x1p-9 : dtype == DType::kBf16 ? 0x1p-6 : share_;
  std::vector<double> reals = tensor.ToReals();
  for (double& real : reals) {
    if (real != std::trunc(real)) real *= 1 + share * Direction(real, turn_);
  }
  return Tensor::FromReals(dtype, tensor.dims(), reals);
}

absl::StatusOr<Graph> Nudge::MovedGraph() const {
  Graph moved = graph_.Clone();
  for (Node* node : moved.NodesOf<op::Constant>()) {
    if (!IsWeight(*node)) continue;
    moved.SetOp(node, op::Constant{Moved(node->As<op::Constant>()->value)});
    RETURN_IF_ERROR(moved.Reinfer(node));
  }
  // A value that lies between two quantized numbers goes to either by its last bit, and each such
  // step moves the next layer's values across more of those borders.
  constexpr double kBorderShift = 0x1p-14;
  const double factor = turn_ % 2 == 0 ? 1 + kBorderShift : 1 - kBorderShift;
  for (Node* node : moved.NodesOf<op::Quantize>()) {
    if (node->input(0)->facts.constant) continue;
    Builder build(moved, *node);
    Value* shifted = build.Binary(BinaryKind::kMul, node->input(0), factor);
    RETURN_IF_ERROR(build.status());
    moved.SetInput(node, 0, shifted);
  }
  return moved;
}

TensorMap Nudge::MovedFeeds(const TensorMap& feeds) const {
  TensorMap moved;
  for (const Node* input : graph_.NodesOf<op::Input>()) {
    if (const auto fed = feeds.find(input->As<op::Input>()->tensor); fed != feeds.end())
      moved.emplace(fed->first, Moved(fed->second));
  }
  return moved;
}

}  // namespace grapnel
