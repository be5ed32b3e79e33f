#ifndef GRAPNEL_WORKFLOWS_ADVICE_TRIALS_H_
#define GRAPNEL_WORKFLOWS_ADVICE_TRIALS_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "workflows/price.h"

namespace grapnel::advice {

// Some steps of the first price.
struct Suspects {
  void Add(const NodeCost& step);

  std::vector<std::string> names;
  double time_us = 0;
  const NodeCost* slowest = nullptr;
};

// Prices changed copies of a model. Rewriting a copy takes about as long as the first price did, so
// only a few are allowed, and the fewer the larger the graph.
class Trials {
 public:
  Trials(const Model& model, const Device& device, const ExecutionOptions& options,
         const PricedModel& priced);

  const Model& model() const { return model_; }
  const Device& device() const { return device_; }  // As it was asked for.
  const ExecutionOptions& options() const { return options_; }
  const PricedModel& priced() const { return priced_; }
  bool is_on_several_cards() const;
  Suspects Where(const std::function<bool(const NodeCost&)>& holds) const;
  // As in "'conv1'" or "'conv1' and 3 more steps", with the slowest by its name in the model.
  std::string Label(const Suspects& steps) const;

  // A copy to change, for a trial that runs the optimizer so many times. It fails if too few of
  // those runs are left.
  absl::StatusOr<Model> Copy(int rewritings = 1);
  // These fail for a price that is low only because less of it is known, and for one that no longer
  // fits the device.
  absl::StatusOr<PricedModel> Price(Model changed) const {
    return Price(std::move(changed), device_);
  }
  absl::StatusOr<PricedModel> Price(Model changed, const Device& device) const;
  // For a graph that is rewritten already. It is quick, and is not counted.
  absl::StatusOr<double> TimeOf(const Graph& rewritten, const Device& device) const;

 private:
  absl::Status CheckComparable(const GraphCost& cost) const;
  Model ModelToCopy();

  const Model& model_;
  const Device& device_;
  const ExecutionOptions& options_;
  const PricedModel& priced_;
  std::optional<Model> copied_;
  int rewritings_left_;
};

// Gives each node, in bodies too, the op that `change` returns for it, if any. Its second argument
// says whether the node is in a body.
using OpChange = std::function<absl::StatusOr<std::optional<Op>>(const Node&, bool)>;
absl::Status ChangeOps(Graph& graph, const OpChange& change);

}  // namespace grapnel::advice

#endif  // GRAPNEL_WORKFLOWS_ADVICE_TRIALS_H_
