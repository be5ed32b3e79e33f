#include "calibration/stopwatch.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/status.h"
#include "calibration/synthetic/layers.h"
#include "costs/fitting/statistics.h"

namespace grapnel {

// Each thread's share stays in its second cache, and takes some 15 us.
absl::StatusOr<Stopwatch> Stopwatch::Create(int threads) {
  constexpr int64_t kRows = 96, kWidth = 128;
  ASSIGN_OR_RETURN(const Tensor values,
                   Tensor::Zeros(DType::kF32, {(kRows * threads + kWidth) * kWidth}));
  SyntheticLayers layers({values});
  layers.Fetch(layers.Add(
      op::MatMul{}, {layers.Input({kRows * threads, kWidth}), layers.Weights({kWidth, kWidth})}));
  ASSIGN_OR_RETURN(SyntheticGraph pace, std::move(layers).Finish());
  ASSIGN_OR_RETURN(auto session, Session::Create(std::move(pace.graph), {.threads = threads}));
  return Stopwatch(std::move(session), std::move(pace.feeds));
}

absl::StatusOr<double> Stopwatch::TimePace() {
  constexpr int kRuns = 15;
  std::vector<double> times;
  for (int run = 0; run < kRuns; ++run) {
    RETURN_IF_ERROR(pace_->Run(feeds_).status());
    times.push_back(pace_->steps()[0].last_run_us);
  }
  return Quantile(times, 0.3);
}

absl::StatusOr<Visit> Visit::To(Session& session, const TensorMap& feeds, double enough_us) {
  constexpr size_t kLeastRuns = 2, kMostRuns = 200;
  RETURN_IF_ERROR(session.Run(feeds).status());
  Visit visit;
  for (double spent_us = 0; visit.step_us.size() < kLeastRuns ||
                            (visit.step_us.size() < kMostRuns && spent_us < enough_us);) {
    RETURN_IF_ERROR(session.Run(feeds).status());
    std::vector<float>& run = visit.step_us.emplace_back();
    for (const Session::Step& step : session.steps())
      spent_us += run.emplace_back(step.last_run_us);
  }
  for (const Session::Step& step : session.steps()) visit.steps.push_back(step.node->name());
  return visit;
}

absl::StatusOr<Visit> Stopwatch::Time(Session& session, const TensorMap& feeds, double enough_us) {
  ASSIGN_OR_RETURN(const double before, TimePace());
  ASSIGN_OR_RETURN(Visit visit, Visit::To(session, feeds, enough_us));
  ASSIGN_OR_RETURN(const double after, TimePace());
  visit.pace_us = paces_.emplace_back(std::min(before, after));
  return visit;
}

double Stopwatch::quiet_pace_us() const { return Quantile(paces_, 0.1); }

// Times rise and fall with the pace while that is near its usual. A much slower pace means that a
// thread was put aside, which says little about the runs in between. Such a visit is not corrected
// in full, and loses to the others.
QuietTimes QuietTimes::Of(std::span<const Visit> visits, std::optional<double> quiet_pace_us) {
  constexpr double kLargestDrift = 1.15;
  std::vector<std::vector<double>> by_step(visits[0].steps.size());
  std::vector<double> runs;
  for (const Visit& visit : visits) {
    const double drift =
        quiet_pace_us ? std::min(visit.pace_us / *quiet_pace_us, kLargestDrift) : 1;
    for (size_t step = 0; step < by_step.size(); ++step) {
      const auto time_of = [step](const std::vector<float>& run) { return run[step]; };
      by_step[step].push_back(std::ranges::min(visit.step_us | std::views::transform(time_of)) /
                              drift);
    }
    for (const std::vector<float>& run : visit.step_us)
      runs.push_back(std::accumulate(run.begin(), run.end(), 0.0) / drift);
  }
  QuietTimes times{.run_us = Quantile(runs, 0.1)};
  for (size_t step = 0; step < by_step.size(); ++step)
    times.steps_us += times.step_us[visits[0].steps[step]] = Quantile(by_step[step], 0.1);
  return times;
}

}  // namespace grapnel
