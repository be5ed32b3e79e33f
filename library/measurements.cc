#include "base/status.h"
#include "library/calls.h"
#include "library/handles.h"
#include "library/options.h"
#include "reports/calibration.h"
#include "reports/timing.h"

// The calls that time work on this host.

namespace grapnel::library {

extern "C" {

grapnel_error* grapnel_bench(const grapnel_model* model, const grapnel_tensor* feeds,
                             size_t feed_count, const grapnel_bench_options* how,
                             const grapnel_options* options, char** report) {
  return Guard({model, report}, [&] {
    RETURN_IF_ERROR(model->CheckHasWeights());
    const ForkBarrier barrier;
    ASSIGN_OR_RETURN(const BenchRequest request, BenchRequestOf(how));
    ASSIGN_OR_RETURN(const ExecutionOptions execution, ExecutionOf(options));
    ASSIGN_OR_RETURN(Model fed, model->Fed(feeds, feed_count));
    const LoadedOutline before(fed);
    Notes notes = model->notes;
    ASSIGN_OR_RETURN(
        const TimedModel timed,
        BenchModel(std::move(fed), request, {"cpu", false, CacheFolder()}, execution, notes));
    GiveReport(report, notes, [&] {
      const Json json = TimingReport(timed, request.times_each_node, 1).json;
      return timed.cost ? WithPage(json, TimingPage(before, timed, notes)) : json;
    });
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_calibrate(const grapnel_calibrate_options* how, char** report) {
  return Guard({}, [&] {
    const ForkBarrier barrier;
    ASSIGN_OR_RETURN(const CalibrationRequest request, CalibrationRequestOf(how));
    Notes notes;
    ASSIGN_OR_RETURN(const StoredProfile stored, CalibrateAndStore(request, notes));
    GiveReport(report, notes, [&] { return CalibrationReport(stored).json; });
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_calibrate_model(const grapnel_model* model, const grapnel_tensor* feeds,
                                       size_t feed_count, const grapnel_calibrate_options* how,
                                       const grapnel_options* options, char** report) {
  return Guard({model}, [&] {
    RETURN_IF_ERROR(model->CheckHasWeights());
    const ForkBarrier barrier;
    ASSIGN_OR_RETURN(CalibrationRequest request, CalibrationRequestOf(how));
    if (!request.timings.empty())
      return Invalid("a calibration takes a model or timings, and not both");
    ASSIGN_OR_RETURN(ExecutionOptions execution, ExecutionOf(options));
    if (how != nullptr && how->threads > 0) execution.session.threads = request.threads;
    request.threads = execution.session.threads;
    ASSIGN_OR_RETURN(Model fed, model->Fed(feeds, feed_count));
    Notes notes = model->notes;
    ASSIGN_OR_RETURN(const StoredProfile stored,
                     CalibrateOnModel(std::move(fed), request, execution, notes));
    GiveReport(report, notes, [&] { return CalibrationReport(stored).json; });
    return absl::OkStatus();
  });
}

}  // extern "C"

}  // namespace grapnel::library
