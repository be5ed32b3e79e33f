#include "workflows/advice/trials.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/text.h"
#include "graph/editing/nesting.h"
#include "plan/memory/schedule.h"
#include "workflows/weights.h"

namespace grapnel::advice {
namespace {

// A rewriting takes time in proportion to the nodes.
int RewritingsFor(const Graph& graph) {
  constexpr int kNodesInAll = 6000, kManyNodes = 4000;
  return graph.size() > kManyNodes ? 1 : std::clamp(kNodesInAll / (graph.size() + 1), 2, 8);
}

int64_t UnknownSteps(const GraphCost& cost) {
  return std::ranges::count(cost.nodes, Bound::kUnknown,
                            [](const NodeCost& step) { return step.cost.bound; });
}

}  // namespace

void Suspects::Add(const NodeCost& step) {
  names.push_back(step.node->name());
  time_us += step.cost.time_us;
  if (slowest == nullptr || step.cost.time_us > slowest->cost.time_us) slowest = &step;
}

Trials::Trials(const Model& model, const Device& device, const ExecutionOptions& options,
               const PricedModel& priced)
    : model_(model),
      device_(device),
      options_(options),
      priced_(priced),
      rewritings_left_(RewritingsFor(model.graph)) {}

bool Trials::is_on_several_cards() const {
  return priced_.layout ||
         (priced_.step && (priced_.step->layout.gpus() > 1 || !priced_.step->stages.empty()));
}

Suspects Trials::Where(const std::function<bool(const NodeCost&)>& holds) const {
  Suspects found;
  for (const NodeCost& step : priced_.cost.nodes) {
    if (step.cost.bound != Bound::kNone && holds(step)) found.Add(step);
  }
  return found;
}

std::string Trials::Label(const Suspects& steps) const {
  const Node& node = *steps.slowest->node;
  const std::string_view name = node.notes.replaced.empty() ? node.name() : node.notes.replaced[0];
  // Readers and passes name what they add after the node that it is for, as in "conv1/bias".
  size_t end = name.find('/');
  while (end != name.npos && model_.graph.Find(name.substr(0, end)) == nullptr)
    end = name.find('/', end + 1);
  const size_t others = steps.names.size() - 1;
  return absl::StrCat(Quoted(name.substr(0, end)),
                      others > 0 ? absl::StrCat(" and ", others, " more step") : "",
                      others > 1 ? "s" : "");
}

// Most of a small model's rewriting goes into folding its weights, so the copies have stand-ins.
// A few rewrites depend on the weights' values, such as adding up the filters of two branches. A
// model whose price changes for that reason keeps its weights, and gets fewer trials.
Model Trials::ModelToCopy() {
  // With fewer bytes than this, checking the price of the stand-ins takes longer than they save.
  const int64_t few_bytes = std::max(int64_t{4} << 20, (int64_t{16} << 10) * model_.graph.size());
  Model light = model_.Clone();
  const int64_t bytes = WeightBytes(model_.graph);
  // A price makes stand-ins by itself for a card, and for a large model.
  if (device_.runtime || bytes < few_bytes || bytes > kLargeModelBytes) return light;
  if (model_.extensions.rules.passes.empty() && StripWeights(light.graph).ok()) {
    const absl::StatusOr<PricedModel> same = Price(light.Clone());
    if (same.ok() && std::abs(same->cost.time_us / priced_.cost.time_us - 1) < 1e-3) return light;
  }
  rewritings_left_ = std::min(rewritings_left_, 2);
  return model_.Clone();
}

absl::StatusOr<Model> Trials::Copy(int rewritings) {
  if (!copied_ && rewritings <= rewritings_left_) copied_ = ModelToCopy();
  if (rewritings > rewritings_left_) return absl::ResourceExhaustedError("no trial is left");
  rewritings_left_ -= rewritings;
  return copied_->Clone();
}

absl::Status Trials::CheckComparable(const GraphCost& cost) const {
  if (UnknownSteps(cost) > UnknownSteps(priced_.cost)) return Invalid("less of it is known");
  if (!device_.Holds(cost.peak_bytes()) && cost.peak_bytes() > priced_.cost.peak_bytes())
    return Invalid("it does not fit");
  return absl::OkStatus();
}

absl::StatusOr<PricedModel> Trials::Price(Model changed, const Device& device) const {
  Notes unread;
  ASSIGN_OR_RETURN(PricedModel priced, PriceModel(std::move(changed), device, options_, unread));
  RETURN_IF_ERROR(CheckComparable(priced.cost));
  return priced;
}

absl::StatusOr<double> Trials::TimeOf(const Graph& rewritten, const Device& device) const {
  ASSIGN_OR_RETURN(const GraphCost cost,
                   Estimator(device, Estimator::kLeaveUnpriced).Price(rewritten));
  RETURN_IF_ERROR(CheckComparable(cost));
  return cost.time_us;
}

absl::Status ChangeOps(Graph& graph, const OpChange& change) {
  return EditAtAnyDepth(graph, [&](Graph& part) -> absl::Status {
    for (Node* node : part.nodes()) {
      ASSIGN_OR_RETURN(std::optional<Op> op, change(*node, &part != &graph));
      if (op) part.SetOp(node, *std::move(op));
    }
    return part.Reinfer();
  });
}

}  // namespace grapnel::advice
