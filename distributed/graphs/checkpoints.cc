#include "distributed/graphs/checkpoints.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "graph/op_traits.h"
#include "plan/runtimes/node_kinds.h"

namespace grapnel {
namespace {

// A softmax, and the tensors of its size between attention's two products.
absl::flat_hash_set<const Node*> NodesOfScores(const Graph& step) {
  absl::flat_hash_set<const Node*> found;
  for (const Node* softmax : step.NodesOf<op::Softmax>()) {
    if (softmax->output()->shape().rank() < 3) continue;
    const auto is_scores = [&](const Node* node) {
      return node->output_count() == 1 &&
             node->output()->shape().elements() == softmax->output()->shape().elements();
    };
    for (const Node* node = softmax; found.insert(node).second && !node->Is<op::MatMul>();) {
      const auto next = std::ranges::find_if(node->inputs(), is_scores, &Value::node);
      if (next != node->inputs().end()) node = (*next)->node();
    }
    for (const Use& use : softmax->output()->uses()) {
      if (is_scores(use.node) && !use.node->Is<op::MatMul>()) found.insert(use.node);
    }
  }
  return found;
}

// By node id: those of the forward pass whose results are not kept.
std::vector<bool> DroppedNodes(const Graph& step, const StepBlocks& blocks,
                               const CheckpointRules& rules) {
  const absl::flat_hash_set<const Node*> scores = NodesOfScores(step);
  std::vector<bool> is_dropped(step.id_limit());
  int products = 0;  // In this layer so far.
  const auto is_selected = [&](const Node& node) {
    if (const auto* composite = node.As<op::Composite>())
      return composite->kind == CompositeKind::kAttention;
    if (const auto* exchange = node.As<op::Collective>())
      return exchange->kind == CollectiveKind::kReduceScatter ||
             exchange->kind == CollectiveKind::kAllToAll;
    return node.Is<op::MatMul, op::Conv>() && IsWeight(node.input(1)) && ++products % 2 == 1;
  };
  for (const Node* node : blocks.order) {
    const int id = node->id();
    if (EdgeMarkedBy(*node) > 0) products = 0;
    if (blocks.is_backward[id] || !blocks.IsLayer(blocks.block[id]) || EdgeMarkedBy(*node) > 0 ||
        node->inputs().empty() || node->Is<op::Input, op::Output>() || MayHaveEffects(node->op()))
      continue;
    // Context parallelism passes keys and values round a ring, and never keeps the others' parts.
    const auto* exchange = node->As<op::Collective>();
    const bool is_gathered = exchange != nullptr && exchange->kind == CollectiveKind::kAllGather &&
                             (exchange->over == MeshAxis::kContext ||
                              (rules.gathers_again && exchange->over == MeshAxis::kTensor));
    const auto is_gate = [&](const Use& use) { return use.node->Is<op::Binary>(); };
    const bool is_fused = rules.fuses_gates && node->Is<op::Unary>() &&
                          std::ranges::all_of(node->output()->uses(), is_gate);
    is_dropped[id] = is_gathered || is_fused || rules.policy == Checkpoint::kLayers ||
                     (rules.policy == Checkpoint::kAttention && scores.contains(node)) ||
                     (rules.policy == Checkpoint::kSelective && !is_selected(*node)) ||
                     (ChangesOnlyStrides(*node) && is_dropped[ViewedBy(*node, 0)->node()->id()]);
  }
  return is_dropped;
}

// By node id: the dropped nodes that must run again.
std::vector<bool> RepeatedNodes(const StepBlocks& blocks, const std::vector<bool>& is_dropped,
                                bool repeats_whole_layers) {
  std::vector<bool> is_repeated(is_dropped.size()), has_backward(blocks.count);
  for (auto at = blocks.order.rbegin(); at != blocks.order.rend(); ++at) {
    const Node& node = **at;
    const int id = node.id();
    const bool is_backward = blocks.is_backward[id] && !node.Is<op::Output>();
    if (is_backward) has_backward[blocks.block[id]] = true;
    if (repeats_whole_layers && is_dropped[id] && has_backward[blocks.block[id]])
      is_repeated[id] = true;
    if (!is_backward && !is_repeated[id]) continue;
    for (const Value* operand : node.inputs())
      is_repeated[operand->node()->id()] = is_dropped[operand->node()->id()];
  }
  return is_repeated;
}

}  // namespace

absl::StatusOr<StepBlocks> ApplyCheckpoints(Graph& step, const CheckpointRules& rules) {
  ASSIGN_OR_RETURN(StepBlocks blocks, StepBlocks::Of(step));
  const std::vector<bool> is_repeated =
      RepeatedNodes(blocks, DroppedNodes(step, blocks, rules),
                    rules.repeats_whole_layers && rules.policy == Checkpoint::kLayers);
  std::vector<Node*> copy_of(step.id_limit());
  std::vector<std::vector<Node*>> copies(blocks.count);
  const auto read_again = [&](Value* value) {
    const Node* copy = copy_of[value->node()->id()];
    return copy != nullptr ? copy->output(value->index()) : value;
  };
  std::vector<Node*> order;
  for (Node* node : blocks.order) {
    const int block = blocks.block[node->id()];
    if (blocks.is_backward[node->id()]) {
      // A layer's copies come before its backward pass.
      for (Node* copy : std::exchange(copies[block], {})) order.push_back(copy);
      for (int i = 0; i < std::ssize(node->inputs()) && !node->Is<op::Output>(); ++i)
        step.SetInput(node, i, read_again(node->input(i)));
    } else if (is_repeated[node->id()]) {
      std::vector<Value*> operands;
      for (Value* operand : node->inputs()) {
        const bool is_own = blocks.block[operand->node()->id()] == block;
        operands.push_back(is_own ? read_again(operand) : operand);
      }
      ASSIGN_OR_RETURN(Node * copy, step.Add(node->name() + "/again", node->op(), operands));
      for (int i = 0; i < copy->output_count(); ++i) {
        if (!node->output(i)->aliases.empty()) copy->output(i)->aliases = {copy->output(i)->name()};
      }
      copies[block].push_back(copy_of[node->id()] = copy);
      blocks.block.push_back(block);
      blocks.is_backward.push_back(true), blocks.is_repeated.push_back(true);
    }
    order.push_back(node);
  }
  for (const std::vector<Node*>& rest : copies) order.insert(order.end(), rest.begin(), rest.end());
  for (int64_t turn = 0; Node* node : order) node->notes.turn = ++turn;
  blocks.order = std::move(order);
  return blocks;
}

}  // namespace grapnel
