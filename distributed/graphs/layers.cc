#include "distributed/graphs/layers.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "graph/traversal.h"

namespace grapnel {
namespace {

// The nodes from one edge to the next.
struct Segment {
  Value *first = nullptr, *last = nullptr;  // The model's first segment starts at no edge.
  bool has_product = false, has_attention = false;
};

size_t CountReads(const Value& value) {
  return std::ranges::count_if(value.uses(), [](const Use& use) {
    return !use.node->Is<op::Output>() && !ReadsOnlyShapes(use.node->op());
  });
}

// By node id. A size does not count as data.
std::vector<bool> DependsOnData(const Graph& graph, const std::vector<Node*>& order) {
  std::vector<bool> depends(graph.id_limit());
  for (const Node* node : order) {
    const auto is_data = [&](const Value* value) -> bool { return depends[value->node()->id()]; };
    depends[node->id()] = node->Is<op::Input>() ? PartOf(*node) != Part::kWeight
                                                : !ReadsOnlyShapes(node->op()) &&
                                                      std::ranges::any_of(node->inputs(), is_data);
  }
  return depends;
}

// Activations are the real tensors that come of both data and weights. That leaves out masks and
// positions, which every layer reads.
std::vector<Segment> SegmentsOf(const Graph& graph, const std::vector<Node*>& order,
                                const std::vector<std::string>& received) {
  const std::vector<bool> is_data = DependsOnData(graph, order);
  absl::flat_hash_map<const Value*, size_t> reads_left;
  std::vector<Segment> segments(1);
  for (const Node* node : order) {
    if (node->Is<op::Output>() || !is_data[node->id()]) continue;
    const auto has_weight_at = [&](int operand) {
      return !is_data[node->input(operand)->node()->id()];
    };
    const bool multiplies =
        node->Is<op::Experts>() ||
        (node->Is<op::MatMul, op::Conv, op::ConvBackpropInput>() && has_weight_at(1));
    bool is_activation =
        multiplies || (node->Is<op::Gather>() && has_weight_at(0)) ||
        (node->Is<op::Input>() && std::ranges::count(received, node->As<op::Input>()->tensor) > 0);
    for (const Value* operand : node->inputs()) {
      const auto found = reads_left.find(operand);
      if (found == reads_left.end()) continue;
      is_activation = true;
      if (--found->second == 0) reads_left.erase(found);
    }
    if (!is_activation) continue;
    const auto* composite = node->As<op::Composite>();
    Segment& open = segments.back();
    open.has_product |= multiplies;
    open.has_attention |= composite != nullptr
                              ? composite->kind == CompositeKind::kAttention
                              : node->Is<op::Softmax>() && node->output()->shape().rank() > 3;
    const bool is_alone = reads_left.empty() && node->output_count() == 1;
    for (int i = 0; i < node->output_count(); ++i) {
      if (const size_t reads = CountReads(*node->output(i));
          reads > 0 && IsFloat(node->output(i)->dtype()))
        reads_left[node->output(i)] = reads;
    }
    if (!is_alone || !IsFloat(node->output()->dtype())) continue;
    open.last = node->output();
    segments.push_back({node->output()});
  }
  std::erase_if(segments,
                [](const Segment& one) { return one.first == nullptr || one.last == nullptr; });
  return segments;
}

// Those of each layer, and then the end of the last.
std::vector<Value*> EdgesOf(const std::vector<Segment>& segments) {
  const auto is_residual = [](const Segment& one) {
    return one.has_product && CountReads(*one.first) > 1;
  };
  const bool attends = std::ranges::any_of(segments, &Segment::has_attention);
  const bool skips = std::ranges::count_if(segments, is_residual) > 1;
  std::vector<Value*> edges;
  Value* end = nullptr;
  for (const Segment& one : segments) {
    const bool starts = attends ? one.has_attention : skips ? is_residual(one) : one.has_product;
    if (starts) edges.push_back(one.first);
    if (starts || (!edges.empty() && is_residual(one))) end = one.last;
  }
  if (end != nullptr) edges.push_back(end);
  return edges;
}

}  // namespace

absl::Status MarkLayers(Graph& forward, const std::vector<std::string>& received) {
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(forward));
  int64_t tag = 0;
  for (Value* edge : EdgesOf(SegmentsOf(forward, order, received))) {
    const std::vector<Use> readers = edge->uses();
    const op::Collective mark{
        .kind = CollectiveKind::kSend, .over = MeshAxis::kPipeline, .tag = ++tag};
    ASSIGN_OR_RETURN(const Node* node, forward.Add(absl::StrCat("layer_edge_", tag), mark, {edge}));
    for (const Use& use : readers) forward.SetInput(use.node, use.operand, node->output());
  }
  return forward.Reinfer();
}

int EdgeMarkedBy(const Node& node) {
  const auto* mark = node.As<op::Collective>();
  return mark != nullptr && mark->over == MeshAxis::kPipeline && mark->ranks == 1
             ? static_cast<int>(mark->tag)
             : 0;
}

absl::StatusOr<StepBlocks> StepBlocks::Of(const Graph& step) {
  StepBlocks blocks;
  ASSIGN_OR_RETURN(blocks.order, TopologicalOrder(step));
  for (const Node* node : blocks.order)
    blocks.count = std::max(blocks.count, EdgeMarkedBy(*node) + 1);
  // Time counts the blocks of the forward pass, and goes on through those of the backward pass.
  const int end = 2 * blocks.count - 1;
  const std::vector<Phase> phases = PhasesOf(step);
  std::vector<int> time(step.id_limit());
  for (const Node* node : blocks.order) {
    const bool is_forward = phases[node->id()] == Phase::kForward;
    int& now = time[node->id()] = is_forward ? 0 : blocks.count;
    for (const Value* operand : node->inputs()) now = std::max(now, time[operand->node()->id()]);
    if (const int edge = EdgeMarkedBy(*node); edge > 0) now = is_forward ? edge : end - (edge - 1);
  }
  // What needs no gradient yet, or in the forward pass no layer's input, waits until it is first
  // read.
  const std::vector<bool> has_gradient = Downstream(step, blocks.order, [&](const Node& node) {
    const auto is_past_layers = [&](const Value* operand) {
      return time[operand->node()->id()] == blocks.count - 1;
    };
    return phases[node.id()] != Phase::kForward &&
           (EdgeMarkedBy(node) > 0 || std::ranges::any_of(node.inputs(), is_past_layers));
  });
  std::vector<int> first_read(step.id_limit(), end + 1);
  for (const Node* node : std::views::reverse(blocks.order)) {
    const int id = node->id();
    const bool may_wait = phases[id] == Phase::kForward ? time[id] == 0 : !has_gradient[id];
    if (may_wait && first_read[id] <= end && EdgeMarkedBy(*node) == 0) time[id] = first_read[id];
    for (const Value* operand : node->inputs()) {
      int& first = first_read[operand->node()->id()];
      first = std::min(first, time[id] - int{EdgeMarkedBy(*node) > 0});
    }
  }
  std::ranges::stable_sort(blocks.order, {}, [&](const Node* node) { return time[node->id()]; });
  for (const int when : time) {
    blocks.is_backward.push_back(when >= blocks.count);
    blocks.block.push_back(std::min(when, end - when));
  }
  blocks.is_repeated.resize(time.size());
  return blocks;
}

}  // namespace grapnel
