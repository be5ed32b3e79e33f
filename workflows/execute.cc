#include "workflows/execute.h"

#include <algorithm>
#include <chrono>

#include "base/status.h"
#include "base/text.h"
#include "costs/fitting/statistics.h"
#include "optimizers/memory/fit.h"
#include "optimizers/pipeline.h"
#include "runtime/random_feeds.h"
#include "workflows/sizes/input_shapes.h"

namespace grapnel {

absl::StatusOr<std::vector<Decision>> OptimizeToRun(Graph& graph, const Device& device,
                                                    const ExecutionOptions& options,
                                                    const HostRules& host,
                                                    const ShapeMap& expected_shapes) {
  if (!options.optimize) return std::vector<Decision>();
  return RunPipeline(graph, {.target = device.card ? Target::kCuda : Target::kCpu,
                             .device = device,
                             .disabled = options.disabled_passes,
                             .host = host,
                             .expected_shapes = expected_shapes,
                             .stage = options.stage,
                             .is_about_to_run = !device.card,
                             .choices = options.choices});
}

absl::StatusOr<std::unique_ptr<Session>> Compile(Graph graph, const Extensions& extensions,
                                                 const ExecutionOptions& options,
                                                 std::vector<Decision>& decisions,
                                                 const ShapeMap& expected_shapes) {
  SessionOptions session = options.session;
  session.host_backend = extensions.backend;
  if (session.host_backend && session.backend == BackendKind::kCuda)
    return Unsupported("a host's backend runs only beside the CPU's");
  RETURN_IF_ERROR(CheckHasKernels(graph));
  ASSIGN_OR_RETURN(decisions, OptimizeToRun(graph, session.device(), options, extensions.rules,
                                            expected_shapes));
  if (options.max_bytes) {
    ASSIGN_OR_RETURN(FittedGraph fitted, FitInMemory(graph, session.device(), *options.max_bytes));
    graph = std::move(fitted.graph);
  }
  return Session::Create(std::move(graph), session);
}

absl::StatusOr<RunnableModel> PrepareModel(Model model, const ExecutionOptions& options,
                                           Notes& notes) {
  ASSIGN_OR_RETURN(const ShapeMap shapes, ChooseShapes(model, UnknownSizes::kAsk, notes));
  RunnableModel runnable{.feeds = model.values};
  RETURN_IF_ERROR(FillRandomFeeds(model.graph, shapes, runnable.feeds));
  if (const size_t invented = runnable.feeds.size() - model.values.size(); invented > 0) {
    const auto first = std::ranges::find_if(
        shapes, [&](const auto& entry) { return !model.values.contains(entry.first); });
    notes.push_back(absl::StrCat("using random values for ", Quoted(first->first),
                                 invented > 1 ? absl::StrCat(" and ", invented - 1, " more") : ""));
  }
  ASSIGN_OR_RETURN(model.graph, Specialize(model.graph, shapes, runnable.feeds,
                                           FlopsToFindSizes(options.session)));
  ExecutionOptions bounded = options;
  bounded.max_bytes = model.max_bytes;
  ASSIGN_OR_RETURN(runnable.session,
                   Compile(std::move(model.graph), model.extensions, bounded, runnable.decisions));
  std::ranges::copy(runnable.session->notes(), std::back_inserter(notes));
  return runnable;
}

absl::StatusOr<Timing> TimeModel(RunnableModel& model, double seconds, int least_runs,
                                 bool by_step) {
  using Clock = std::chrono::steady_clock;
  constexpr int kWarmUpRuns = 2;
  constexpr int64_t kMaxSamples = 1 << 22;
  for (int i = 0; i < kWarmUpRuns; ++i) RETURN_IF_ERROR(model.session->Run(model.feeds).status());
  const std::vector<Session::Step>& steps = model.session->steps();
  std::vector<double> totals, on_device;
  std::vector<std::vector<double>> step_samples(steps.size());
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  while (totals.size() < least_runs ||
         (Clock::now() < deadline && totals.size() * (steps.size() + 1) < kMaxSamples)) {
    const auto start = Clock::now();
    RETURN_IF_ERROR(model.session->Run(model.feeds).status());
    totals.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    ASSIGN_OR_RETURN(const std::optional<double> device_us, model.session->TimeOnDevice(by_step));
    if (device_us) on_device.push_back(*device_us);
    for (size_t i = 0; i < steps.size(); ++i) step_samples[i].push_back(steps[i].last_run_us);
  }
  Timing timing{static_cast<int>(totals.size()), Quantile(totals, 0.1), Quantile(totals, 0.5)};
  if (!on_device.empty()) timing.device_median_us = Quantile(on_device, 0.5);
  for (const std::vector<double>& samples : step_samples) {
    timing.step_p10_us.push_back(Quantile(samples, 0.1));
    timing.step_median_us.push_back(Quantile(samples, 0.5));
  }
  return timing;
}

}  // namespace grapnel
