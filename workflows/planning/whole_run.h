#ifndef GRAPNEL_WORKFLOWS_PLANNING_WHOLE_RUN_H_
#define GRAPNEL_WORKFLOWS_PLANNING_WHOLE_RUN_H_

#include <optional>
#include <string>

#include "distributed/step_cost.h"
#include "workflows/model.h"

namespace grapnel {

// What it takes to go from a training step's price to the days and the cost of a whole run.
struct RunTerms {
  // As the model's training request gives them. A forward model has none.
  static absl::StatusOr<RunTerms> Of(const Model& model, const std::string& device);

  // Empty without tokens.
  std::optional<WholeRun> RunOf(const StepCost& step) const;

  double tokens = 0;
  std::optional<double> price;  // Of one card for an hour.
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_PLANNING_WHOLE_RUN_H_
