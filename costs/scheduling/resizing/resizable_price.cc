#include "costs/scheduling/resizing/resizable_price.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/status.h"
#include "costs/cpu/reuse.h"
#include "costs/gpu/run_cost.h"
#include "costs/planner.h"
#include "costs/products.h"
#include "costs/workspace.h"

namespace grapnel {

ResizablePrice::ResizablePrice(const MatchedSamples& matched, Resizer resizer)
    : resizer_(std::move(resizer)),
      memory_(matched, resizer_),
      estimator_(matched.anchor().device, Estimator::kLeaveUnpriced) {
  Classify(matched);
}

absl::StatusOr<std::unique_ptr<const ResizablePrice>> ResizablePrice::Of(MatchedSamples& matched) {
  ASSIGN_OR_RETURN(Resizer resizer, Resizer::Of(matched));
  std::unique_ptr<ResizablePrice> price(new ResizablePrice(matched, std::move(resizer)));
  price->anchor_ = std::move(matched.samples[0].graph);
  price->plan_ = std::move(matched.samples[0].cost.plan);
  const bool has_runtime = price->estimator_.device().runtime.has_value();
  // On a host, the time also depends on the order of the nodes, which the other samples may not
  // share. On a card, their order only changes the rounding of the sum.
  const auto reproduces = [&](const SizeSample& sample) {
    const absl::StatusOr<Resizer::Resized> resized = price->resizer_.At(sample.sizes);
    if (!resized.ok()) return false;
    const absl::StatusOr<GraphCost> cost = price->PriceAt(resized->facts, *price->TakeDesk());
    if (!cost.ok() || (!has_runtime && &sample != &matched.anchor())) return cost.ok();
    return std::abs(cost->time_us - sample.cost.time_us) <= 1e-12 * sample.cost.time_us &&
           cost->workspace_bytes == sample.cost.workspace_bytes;
  };
  for (const int reach : {0, 1, 2, 4, 8, 32, price->anchor_.id_limit()}) {
    RETURN_IF_ERROR(price->CutExcerpt(reach));
    if (std::ranges::all_of(matched.samples, reproduces)) return price;
    if (!has_runtime) break;
  }
  return Unsupported("its price is not the sum over its distinct nodes");
}

ResizablePrice::Planned ResizablePrice::PlannedFor(const Node& node,
                                                   const ExecutionPlan& plan) const {
  Planned planned{.has_kernel = plan.KernelOf(node).id != KernelId::kNone,
                  .shared_panel_bytes = BytesKeptAsPanels(node, estimator_.device())};
  std::set<const Value*> parts;
  for (const Value* operand : node.inputs()) {
    if (plan.places.at(operand).nested_in == &node && parts.insert(operand).second)
      planned.parts_in_place.push_back(resizer_.FormOf(*operand));
  }
  return planned;
}

void ResizablePrice::Classify(const MatchedSamples& matched) {
  std::array<std::vector<const Cost*>, kSizeSamples> costs;
  for (int i = 0; i < kSizeSamples; ++i) {
    costs[i].resize(matched.samples[i].graph.id_limit());
    for (const auto& [node, cost] : matched.samples[i].cost.nodes) costs[i][node->id()] = &cost;
  }
  const SizeSample& anchor = matched.anchor();
  classes_.assign(anchor.graph.id_limit(), -1);
  absl::flat_hash_map<std::vector<double>, int> known;
  for (const auto& [node, cost] : anchor.cost.nodes) {
    Planned planned = PlannedFor(*node, anchor.cost.plan);
    std::vector<double> key = {Real(resizer_.KindOf(*node)), Real(static_cast<int>(cost.kernel.id)),
                               Real(planned.shared_panel_bytes), Real(cost.memory.packed_bytes)};
    // A host's times also differ by what is in cache, which is followed for each node.
    for (int i = 0; i < kSizeSamples && anchor.device.runtime; ++i)
      key.push_back(costs[i][matched.twins[i][node->id()]->id()]->time_us);
    key.insert(key.end(), planned.parts_in_place.begin(), planned.parts_in_place.end());
    const auto [entry, is_new] = known.try_emplace(std::move(key), known.size());
    if (is_new) planned_.push_back(std::move(planned));
    steps_.emplace_back(node, classes_[node->id()] = entry->second);
  }
}

absl::Status ResizablePrice::CutExcerpt(int reach) {
  ASSIGN_OR_RETURN(excerpt_, Excerpt::Of(anchor_, plan_.order, classes_, reach));
  varying_.clear();
  for (const auto& [node, output, original] : excerpt_.origins) {
    if (const int form = resizer_.FormOf(*original); resizer_.Varies(form))
      varying_.push_back({node, output, form});
  }
  return absl::OkStatus();
}

std::unique_ptr<ResizablePrice::Desk> ResizablePrice::TakeDesk() const {
  if (const std::lock_guard lock(mutex_); !free_desks_.empty()) {
    std::unique_ptr<Desk> desk = std::move(free_desks_.back());
    free_desks_.pop_back();
    return desk;
  }
  auto desk = std::make_unique<Desk>(excerpt_.graph.Clone());
  if (estimator_.device().runtime) {
    for (const auto& [node, of] : steps_)
      desk->plan.order.push_back(desk->graph.node(excerpt_.exemplars[of]));
  } else {
    desk->plan = plan_;
  }
  return desk;
}

// `chosen` is the class's kernel, if that is known already.
Cost ResizablePrice::PriceOnHost(int of, const std::vector<Facts>& facts, const Desk& desk,
                                 const KernelChoice* chosen,
                                 const std::vector<double>& distances) const {
  const Node& node = *desk.graph.node(excerpt_.exemplars[of]);
  if (!planned_[of].has_kernel) return estimator_.PriceNode(node, {KernelId::kNone}, {}, nullptr);
  int64_t in_place = 0;
  for (const int form : planned_[of].parts_in_place) in_place += facts[form].type.bytes();
  if (in_place > 0) return estimator_.PriceRestOfConcat(node, in_place, nullptr);
  if (chosen != nullptr) return estimator_.PriceNode(node, *chosen, distances, nullptr);
  const KernelChoice kernel =
      ChooseKernel({node.op(), OperandFacts(node), node.output_types()}, estimator_.device());
  return estimator_.PriceNode(node, kernel, distances, nullptr);
}

GraphCost ResizablePrice::SumOnHost(const std::vector<Facts>& facts, const Desk& desk) const {
  struct Seen {
    std::vector<double> distances;
    Cost cost;
  };
  std::vector<std::vector<Seen>> seen(planned_.size());
  const auto price = [&](int of, const std::vector<double>& distances) -> const Cost& {
    // Layers differ in their distances only at the ends of a model, or in reading a shared table.
    for (const Seen& earlier : std::views::reverse(seen[of])) {
      if (earlier.distances == distances) return earlier.cost;
    }
    const KernelChoice* chosen = seen[of].empty() ? nullptr : &seen[of][0].cost.kernel;
    return seen[of].emplace_back(distances, PriceOnHost(of, facts, desk, chosen, distances)).cost;
  };
  GraphCost total{.weight_bytes = desk.plan.weight_bytes,
                  .activation_bytes = desk.plan.activation_bytes()};
  total.nodes.reserve(steps_.size());
  ReuseTracker reuse(desk.plan);
  const std::vector<double> no_distances;
  Workspace workspace;
  for (const auto& [node, of] : steps_) {
    const Cost& cost = price(of, planned_[of].has_kernel ? reuse.DistancesOf(*node) : no_distances);
    reuse.Run(*node, cost.work.bytes);
    total.Append(node, cost);
    workspace.Add(cost.kernel, cost.memory, [&] { return planned_[of].shared_panel_bytes; });
  }
  total.workspace_bytes = workspace.bytes();
  total.Finish(estimator_.device());
  return total;
}

absl::StatusOr<GraphCost> ResizablePrice::PriceAt(const std::vector<Facts>& facts,
                                                  Desk& desk) const {
  for (const auto& [node, output, form] : varying_)
    desk.graph.node(node)->output(output)->facts = facts[form];
  memory_.SetBytes(facts, desk.plan);
  if (!estimator_.device().runtime) return SumOnHost(facts, desk);
  return PriceRun(desk.graph, estimator_, &desk.plan);
}

absl::StatusOr<CostTotals> ResizablePrice::At(const std::vector<Facts>& facts) const {
  std::unique_ptr<Desk> desk = TakeDesk();
  ASSIGN_OR_RETURN(const GraphCost cost, PriceAt(facts, *desk));
  CostTotals totals = CostTotals::Of(cost);
  const std::lock_guard lock(mutex_);
  free_desks_.push_back(std::move(desk));
  if (!totals.unknown.empty() || cost.work.flops == kSaturated || cost.work.bytes == kSaturated)
    return Unsupported("its work cannot be counted");
  return totals;
}

}  // namespace grapnel
