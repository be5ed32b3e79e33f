#include "serving/rank_prices.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "costs/estimator.h"
#include "costs/gpu/collectives.h"
#include "costs/gpu/run_cost.h"

namespace grapnel::serving {
namespace {

// The graph was built for any sizes, and still works them out. A server does that on the host.
bool IsArithmeticOnSizes(const Node& node) {
  return IsIndex(node.output()->dtype()) && node.output()->facts.KnownInts().has_value();
}

// For any node but attention.
void AddToItsPart(const Node& node, const Cost& cost, double times, TimeByPart& parts) {
  const double us = times * cost.time_us;
  if (node.Is<op::MatMul>()) {
    // The share moves smoothly from one part to the other, as the price itself does.
    const double share = 1 / (1 + std::pow(cost.compute_us / std::max(cost.memory_us, 1e-9), 4));
    parts[StepPart::kWeights] += share * us;
    parts[StepPart::kArithmetic] += (1 - share) * us;
  } else if (node.Is<op::Collective>()) {
    parts[StepPart::kCollectives] += times * cost.memory_us;
    parts[StepPart::kLinkLatency] += us - times * cost.memory_us;
  } else {
    parts[node.Is<op::Experts>() ? StepPart::kExperts : StepPart::kOther] += us;
  }
}

class TableFiller {
 public:
  TableFiller(const RankGraphs& graphs, const Device& device)
      : graphs_(graphs), estimator_(device, Estimator::kLeaveUnpriced) {}

  absl::StatusOr<RankPrices> Fill() && {
    RETURN_IF_ERROR(FillMemory());
    for (const SizedGraph& step : graphs_.steps) RETURN_IF_ERROR(AddStep(step));
    for (const RankGraphs::Attention& attention : graphs_.attention)
      RETURN_IF_ERROR(AddAttention(attention));
    return std::move(prices_);
  }

 private:
  absl::StatusOr<GraphCost> Price(const SizedGraph& sized) const {
    ASSIGN_OR_RETURN(GraphCost cost, PriceLaunches(sized.graph, estimator_));
    if (const NodeCost* unknown = cost.FirstUnknown())
      return Unsupported("the work of ", unknown->node->Label(), " is unknown");
    return cost;
  }

  // How many of the model's nodes one of a step stands for.
  double TimesOf(const Node& node) const {
    const int owner = graphs_.owners[node.id()];
    return owner < 0 ? 1 : static_cast<double>(std::ranges::count(graphs_.stand_ins, owner));
  }

  absl::Status FillMemory() {
    const SizedGraph& step = graphs_.prompt_step;
    ASSIGN_OR_RETURN(const GraphCost cost, estimator_.Price(step.graph));
    std::vector<RankPrices::Layer> kinds(graphs_.windows.size());
    for (const MemoryPlan::Block& block : cost.plan.blocks) {
      const Node& node = *block.value->node();
      const int owner = graphs_.owners[node.id()];
      const auto bytes = static_cast<double>(block.bytes);
      if (node.Is<op::Constant>()) {
        (owner == RankGraphs::kEmbedding ? prices_.embedding_bytes
         : owner == RankGraphs::kHead    ? prices_.head_bytes
                                         : kinds[owner].weight_bytes) += bytes;
      } else if (node.Is<op::Input>() && block.value->shape().rank() == 4) {
        kinds[owner].cache.Add(bytes / static_cast<double>(step.past), graphs_.windows[owner]);
      }
    }
    for (const int kind : graphs_.stand_ins) prices_.layers.push_back(kinds[kind]);
    prices_.tables.activation_bytes_per_token =
        static_cast<double>(cost.activation_bytes + cost.workspace_bytes) /
        static_cast<double>(step.sequence);
    // A server samples from logits in f32, which is how the graph declares them.
    for (const Node* output : step.graph.NodesOf<op::Output>()) {
      if (graphs_.owners[output->id()] == RankGraphs::kHead)
        prices_.tables.head_bytes_per_sequence +=
            static_cast<double>(output->input(0)->facts.type.bytes());
    }
    return absl::OkStatus();
  }

  // With one token in each sequence, one price serves the layers' table and the head's.
  absl::Status AddStep(const SizedGraph& step) {
    ASSIGN_OR_RETURN(const GraphCost cost, Price(step));
    StepPrices& tables = prices_.tables;
    tables.layers.sizes.push_back(static_cast<double>(step.batch));
    tables.head.sizes.push_back(static_cast<double>(step.batch));
    TimeByPart &layers = tables.layers.us.emplace_back(), &head = tables.head.us.emplace_back();
    tables.launches = 0;
    for (const auto& [node, price] : cost.nodes) {
      if (price.time_us <= 0 || IsArithmeticOnSizes(*node)) continue;
      const double times = TimesOf(*node);
      tables.launches += times;
      if (IsAttention(*node)) continue;
      AddToItsPart(*node, price, times,
                   graphs_.owners[node->id()] == RankGraphs::kHead ? head : layers);
    }
    tables.is_calibrated |= cost.ShareOf(Basis::kCalibrated) > 0.5;
    return absl::OkStatus();
  }

  absl::StatusOr<double> AttentionTime(const SizedGraph& sized) const {
    ASSIGN_OR_RETURN(const GraphCost cost, Price(sized));
    double us = 0;
    for (const auto& [node, price] : cost.nodes) us += IsAttention(*node) ? price.time_us : 0;
    return us;
  }

  absl::Status AddAttention(const RankGraphs::Attention& attention) {
    const auto layers = static_cast<double>(attention.layers);
    PriceGrid& grid = prices_.tables.decoding;
    grid.rows.assign(graphs_.sequences.begin(), graphs_.sequences.end());
    grid.columns.assign(graphs_.contexts.begin(), graphs_.contexts.end());
    grid.us.resize(attention.decoding.size());
    for (size_t i = 0; i < grid.us.size(); ++i) {
      ASSIGN_OR_RETURN(const double us, AttentionTime(attention.decoding[i]));
      grid.us[i] += layers * us;
    }
    PriceCurve& curve = prices_.tables.prefill;
    curve.sizes.resize(attention.prefill.size());
    curve.us.resize(attention.prefill.size());
    for (size_t i = 0; i < curve.us.size(); ++i) {
      const SizedGraph& prompts = attention.prefill[i];
      ASSIGN_OR_RETURN(const double us, AttentionTime(prompts));
      curve.sizes[i] = static_cast<double>(prompts.sequence);
      curve.us[i][StepPart::kPrefillAttention] +=
          layers * us / static_cast<double>(prompts.batch * prompts.sequence);
    }
    return absl::OkStatus();
  }

  const RankGraphs& graphs_;
  const Estimator estimator_;
  RankPrices prices_;
};

}  // namespace

absl::StatusOr<RankPrices> RankPrices::Of(const RankGraphs& graphs, const Device& device) {
  return TableFiller(graphs, device).Fill();
}

StepPrices RankPrices::InStages(const Device& device, const Parallelism& layout,
                                int64_t hidden) const {
  StepPrices prices = tables;
  const auto count = std::ssize(layers);
  for (int64_t stage = 0; stage < layout.pp; ++stage) {
    Layer held{(stage == 0 ? embedding_bytes : 0) + (stage == layout.pp - 1 ? head_bytes : 0)};
    for (int64_t i = stage * count / layout.pp; i < (stage + 1) * count / layout.pp; ++i) {
      held.weight_bytes += layers[i].weight_bytes;
      for (const auto& [window, bytes] : layers[i].cache.bytes_by_window)
        held.cache.Add(bytes, window);
    }
    prices.weight_bytes = std::max(prices.weight_bytes, held.weight_bytes);
    if (held.cache.BytesPerToken(1) > prices.cache.BytesPerToken(1)) prices.cache = held.cache;
  }
  // Each rank sends its part of the activations, in 16 bits. Neighbouring stages share a node,
  // unless one ends where the node does.
  const int64_t width = layout.cards_per_stage(), node = device.card->links.cards_in_node;
  const int64_t token_bytes = 2 * (hidden / layout.tp);
  for (size_t i = 0; i < prices.layers.sizes.size(); ++i) {
    const double bytes = prices.layers.sizes[i] * static_cast<double>(token_bytes);
    for (int64_t stage = 1; stage < layout.pp; ++stage) {
      const bool leaves_node = (stage - 1) * width / node != ((stage + 1) * width - 1) / node;
      const Transfer send{Exchange::kSend, bytes, {2, leaves_node ? node : 1}};
      prices.layers.us[i][StepPart::kCollectives] +=
          PriceTransfer(*device.card, send, device.profile.get()).us;
    }
  }
  return prices;
}

}  // namespace grapnel::serving
