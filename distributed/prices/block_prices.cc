#include "distributed/prices/block_prices.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "costs/gpu/run_cost.h"
#include "costs/products.h"
#include "graph/standard_bodies.h"
#include "graph/step.h"
#include "optimizers/training/derive.h"
#include "plan/runtimes/node_kinds.h"

namespace grapnel {
namespace {

// Under a causal mask, the last of n equal parts of a sequence sees (2n - 1) / 2n of the keys, and
// that is what a kernel with fewer queries than keys is priced for. Frameworks deal out the
// positions so that each rank sees half.
double ShareOfBalancedAttention(const Node& node, const Graph& step) {
  if (!IsPlannable(node) || KernelKindOf(node) != CardKernel::kAttention ||
      !MaskShape::Of(node).is_causal)
    return 1;
  for (const Node* other : step.NodesOf<op::Collective>()) {
    const op::Collective& exchange = *other->As<op::Collective>();
    if (exchange.over == MeshAxis::kContext)
      return Real(exchange.ranks) / Real(2 * exchange.ranks - 1);
  }
  return 1;
}

void SumTimes(RankPrice& price) {
  const StepBlocks& parts = price.parts;
  for (auto& [node, cost] : price.cost.nodes) {
    const int id = node->id();
    BlockPrice& block = price.blocks[parts.block[id]];
    PassWork& pass = parts.is_repeated[id]   ? block.repeated
                     : parts.is_backward[id] ? block.backward
                                             : block.forward;
    cost.time_us *= ShareOfBalancedAttention(*node, price.graph);
    TimeOfKind(*node, pass) += cost.time_us;
    pass.launches += cost.time_us > 0 ? 1 : 0;
    const double macs = Real(cost.work.macs);
    // One of the five products in attention's gradient repeats the forward pass's.
    if (!parts.is_repeated[id])
      block.model_flops += 2 * macs * (node->Is<op::AttentionGrad>() ? 0.8 : 1);
    if (!parts.is_backward[id] && !node->Is<op::Composite>()) block.weight_macs += macs;
  }
}

// The blocks of memory that become weights' gradients, which are counted with the weights.
absl::flat_hash_set<size_t> MemoryOfGradients(const Graph& step, const MemoryPlan& plan) {
  absl::flat_hash_set<size_t> found;
  std::vector<const Value*> pending;
  for (const Node* output : step.NodesOf<op::Output>()) {
    if (PartOf(*output) == Part::kGradient) pending.push_back(output->input(0));
  }
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    found.insert(plan.places.at(value).block);
    const Node& node = *value->node();
    if (ChangesOnlyStrides(node)) pending.push_back(ViewedBy(node, value->index()));
    if (IsSum(node) || node.Is<op::Cast, op::ScatterNd>()) {
      for (const Value* term : node.inputs()) {
        if (term->shape() == value->shape()) pending.push_back(term);
      }
    }
  }
  return found;
}

// In fp8, such a tensor is saved as the products read it.
bool IsOnlyMultiplied(const Value& value) {
  return std::ranges::all_of(ReadersThroughViews(value), [](const Use& use) {
    const auto* exchange = use.node->As<op::Collective>();
    return exchange != nullptr ? exchange->kind == CollectiveKind::kAllGather &&
                                     IsOnlyMultiplied(*use.node->output())
                               : use.node->Is<op::MatMul, op::Experts, op::ExpertsGrad>();
  });
}

// The live bytes rise through each block's forward pass by what it saves, and fall again in its
// backward pass. What lies above the earlier blocks' savings is the block's own.
void SumActivations(RankPrice& price, bool has_narrow_products) {
  const MemoryPlan& plan = price.cost.plan;
  const absl::flat_hash_set<size_t> gradients = MemoryOfGradients(price.graph, plan);
  std::vector<double> taken(plan.order.size()), freed(plan.order.size());
  for (size_t i = 0; i < plan.blocks.size(); ++i) {
    const MemoryPlan::Block& memory = plan.blocks[i];
    const Node& maker = *memory.value->node();
    // The planner gives a transpose memory of its own, and a framework only gives it other strides.
    const bool only_shows_weight = ChangesOnlyStrides(maker) && IsWeight(memory.value);
    if (maker.Is<op::Input, op::Constant>() || gradients.contains(i) || only_shows_weight) continue;
    const bool is_narrow = has_narrow_products && !price.parts.is_backward[maker.id()] &&
                           price.parts.IsLayer(price.parts.block[maker.id()]) &&
                           IsOnlyMultiplied(*memory.value);
    const double bytes = Real(memory.bytes) / (is_narrow ? 2 : 1);
    taken[memory.first_step] += bytes, freed[memory.last_step] += bytes;
    const auto* exchange = maker.As<op::Collective>();
    if (exchange != nullptr && exchange->kind == CollectiveKind::kAllGather &&
        exchange->over == MeshAxis::kTensor && !price.parts.is_backward[maker.id()])
      price.blocks[price.parts.block[maker.id()]].gathered_bytes += bytes;
    if (const int edge = EdgeMarkedBy(maker); edge > 0 && !price.parts.is_backward[maker.id()])
      price.blocks[edge - 1].sent_bytes = Real(memory.bytes);
  }
  double live = 0;
  for (size_t step = 0; step < plan.order.size(); ++step) {
    const Node& node = *plan.order[step];
    if (node.Is<op::Input, op::Constant>()) continue;
    BlockPrice& block = price.blocks[price.parts.block[node.id()]];
    block.peak_bytes = std::max(block.peak_bytes, live + taken[step]);
    live += taken[step] - freed[step];
    if (!price.parts.is_backward[node.id()]) block.saved_bytes += taken[step] - freed[step];
  }
  double earlier = 0;
  for (BlockPrice& block : price.blocks) {
    block.peak_bytes = std::max(block.peak_bytes - earlier, 0.0);
    earlier += block.saved_bytes;
  }
}

// Other constants are masks, angles and sizes.
bool ReadsAsWeight(const Use& use) {
  const auto* composite = use.node->As<op::Composite>();
  if (const std::optional<NormBody> norm =
          composite != nullptr ? NormBody::Of(*composite) : std::nullopt)
    return use.operand == NormBody::kScale || (norm->centers && use.operand == NormBody::kBias);
  if (use.node->Is<op::Gather, op::Dequantize>()) return use.operand == 0;
  return use.node
      ->Is<op::MatMul, op::Conv, op::ConvBackpropInput, op::Experts, op::BiasAdd, op::BatchNorm>();
}

void ListWeights(const Graph& forward, const RankStep& step, RankPrice& price) {
  for (const MemoryPlan::Block& memory : price.cost.plan.blocks) {
    const Node& node = *memory.value->node();
    const bool is_trained = node.Is<op::Input>() && PartOf(node) == Part::kWeight;
    if (!is_trained && !node.Is<op::Constant>()) continue;
    int first = price.parts.count, last = -1;
    for (const Use& use : ReadersThroughViews(*memory.value)) {
      const int id = use.node->id();
      if (price.parts.is_backward[id] || !(is_trained || ReadsAsWeight(use))) continue;
      first = std::min(first, price.parts.block[id]), last = std::max(last, price.parts.block[id]);
    }
    if (last < 0) continue;
    BlockWeight weight{.name = is_trained ? node.As<op::Input>()->tensor : node.name(),
                       .dims = memory.value->shape().sizes(),
                       .is_trained = is_trained,
                       .frozen_bytes = is_trained ? 0 : memory.bytes};
    weight.whole_elements = Product(weight.dims);
    if (const auto found = step.stage.weights.find(weight.name);
        found != step.stage.weights.end()) {
      weight.placement = found->second;
      for (const TensorPlacement::Split& split : weight.placement.splits) {
        if (split.whole > 0)
          weight.whole_elements = weight.whole_elements / weight.dims[split.axis] * split.whole;
      }
    }
    if (const Node* whole = forward.Find(weight.name);
        whole != nullptr && whole->Is<op::Constant>())
      weight.whole_elements = whole->As<op::Constant>()->value.elements();
    price.blocks[first].weights.push_back(weight);
    weight.is_tied = first == 0 && last > 0 && last + 1 == price.parts.count;
    if (weight.is_tied) price.blocks[last].weights.push_back(weight);
  }
}

// The last product gives them.
double CountLogits(const RankPrice& price) {
  if (FindOutput(price.graph, kCrossEntropyLoss) == nullptr) return 0;
  double logits = 0;
  for (const Node* node : price.graph.NodesOf<op::MatMul>()) {
    if (price.parts.block[node->id()] + 1 == price.parts.count &&
        !price.parts.is_backward[node->id()])
      logits = Real(node->output()->shape().elements().value());
  }
  return logits;
}

}  // namespace

double& TimeOfKind(const Node& node, PassWork& pass) {
  if (const auto* exchange = node.As<op::Collective>()) {
    if (exchange->over == MeshAxis::kTensor) return pass.tensor_us;
    return exchange->over == MeshAxis::kContext ? pass.context_us : pass.expert_exchange_us;
  }
  const CardKernel kernel = IsPlannable(node) ? KernelKindOf(node) : CardKernel::kCopy;
  if (kernel == CardKernel::kExperts) return pass.experts_us;
  if (kernel == CardKernel::kAttention || kernel == CardKernel::kBatchedMatMul)
    return pass.attention_us;
  return IsLibraryProduct(kernel) ? pass.product_us : pass.other_us;
}

absl::StatusOr<RankPrice> RankPrice::Of(const Graph& forward, const RankStep& step,
                                        const CheckpointRules& rules, const Device& device) {
  RankPrice price;
  ASSIGN_OR_RETURN(std::tie(price.graph, price.parts), step.Finish(rules));
  ASSIGN_OR_RETURN(price.cost, PriceRun(price.graph, Estimator(device, Estimator::kLeaveUnpriced)));
  price.blocks.resize(price.parts.count);
  SumTimes(price);
  SumActivations(price, device.precision > Precision::kBf16);
  ListWeights(forward, step, price);
  price.blocks.back().logits = CountLogits(price);
  return price;
}

}  // namespace grapnel
