#include "workflows/timing/bench.h"

#include "base/status.h"

namespace grapnel {

absl::StatusOr<TimedModel> BenchModel(Model model, const BenchRequest& request,
                                      const DeviceRequest& host, ExecutionOptions execution,
                                      Notes& notes) {
  Notes unread;  // How far a profile holds matters only beside predicted times.
  RETURN_IF_ERROR(UseCalibration(host, execution.session, request.times_each_node ? notes : unread,
                                 /*for_prices=*/request.times_each_node));
  TimedModel timed{.device = execution.session.device(), .threads = execution.session.threads};
  ASSIGN_OR_RETURN(timed.runnable, PrepareModel(std::move(model), execution, notes));
  ASSIGN_OR_RETURN(timed.timing, TimeModel(timed.runnable, request.seconds, request.least_runs,
                                           request.times_each_node));
  if (request.times_each_node) {
    const Estimator estimator(timed.device, Estimator::kLeaveUnpriced);
    ASSIGN_OR_RETURN(timed.cost, estimator.Price(timed.runnable.session->graph()));
  }
  return timed;
}

}  // namespace grapnel
