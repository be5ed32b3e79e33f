#include "workflows/planning/whole_run.h"

#include <cmath>

#include "base/status.h"
#include "workflows/hourly_prices.h"
#include "workflows/training.h"

namespace grapnel {

absl::StatusOr<RunTerms> RunTerms::Of(const Model& model, const std::string& device) {
  if (!model.forward) return RunTerms();
  const TrainingRequest& request = model.forward->request;
  if (!std::isfinite(request.tokens) || request.tokens < 0)
    return Invalid("a run cannot have ", request.tokens, " tokens");
  ASSIGN_OR_RETURN(const HourlyPrices prices, ReadPrices(request.prices_path));
  const RunTerms terms{request.tokens, PriceOf(prices, device)};
  if (!request.prices_path.empty() && !terms.price)
    return Invalid(NoPrice(request.prices_path, device));
  return terms;
}

std::optional<WholeRun> RunTerms::RunOf(const StepCost& step) const {
  if (tokens == 0) return std::nullopt;
  return WholeRunOf(step, tokens, price.value_or(0));
}

}  // namespace grapnel
