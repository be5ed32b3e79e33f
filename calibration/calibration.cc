#include "calibration/calibration.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/status.h"
#include "calibration/stopwatch.h"
#include "calibration/synthetic/graphs.h"
#include "costs/estimator.h"
#include "costs/fitting/statistics.h"

// A disturbance lasts up to seconds, so each graph is visited once in each of five rounds. What
// time is left goes to the graphs that were never visited while the host was quiet.

namespace grapnel {
namespace {

// Tells `progress` the share of the time that has passed, each time it is asked for that.
class Deadline {
 public:
  Deadline(double seconds, const Progress& progress) : seconds_(seconds), progress_(progress) {}

  double Passed() const {
    const double share =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count() / seconds_;
    progress_(std::min(share, 1.0));
    return share;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double seconds_;
  const Progress& progress_;
};

struct Trial {
  uint32_t seed;
  std::vector<Visit> visits;

  double best_pace_us() const { return std::ranges::min(visits, {}, &Visit::pace_us).pace_us; }
};

// Sessions are made anew for each visit, since all their packed weights would not fit in memory.
absl::Status PayVisit(SyntheticGraph synthetic, Stopwatch& stopwatch, Trial& trial) {
  constexpr double kEnoughMicroseconds = 8000;
  ASSIGN_OR_RETURN(const auto session,
                   Session::Create(std::move(synthetic.graph), {.threads = synthetic.device.threads,
                                                                .priced_as = synthetic.device}));
  ASSIGN_OR_RETURN(trial.visits.emplace_back(),
                   stopwatch.Time(*session, synthetic.feeds, kEnoughMicroseconds));
  return absl::OkStatus();
}

// Calls visit(demand, price, measured time) for each node that a fit prices.
absl::Status ForEachTimedNode(const Graph& graph, const Device& device, const QuietTimes& times,
                              const auto& visit) {
  std::vector<Demand> demands;
  ASSIGN_OR_RETURN(const GraphCost cost,
                   Estimator(device, Estimator::kLeaveUnpriced).Price(graph, &demands));
  for (size_t i = 0; i < demands.size(); ++i) {
    const auto timed = times.step_us.find(cost.nodes[i].node->name());
    if (timed != times.step_us.end() && timed->second > 0 && !demands[i].terms.empty())
      visit(demands[i], cost.nodes[i].cost.time_us, timed->second);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<HostMeasurements> MeasureHost(const Cpu& cpu, double seconds,
                                             const Progress& progress) {
  constexpr size_t kRounds = 5;
  const Deadline deadline(seconds, progress);
  const Device device = DeviceOf(cpu);
  // The longest ops take a few milliseconds, or less in a hurried calibration.
  ASSIGN_OR_RETURN(const auto graphs, SyntheticGraphs::Create(device.fma_gflops * 1e9 *
                                                              std::min(seconds / 30, 1.0) * 2e-3));
  ASSIGN_OR_RETURN(Stopwatch stopwatch, Stopwatch::Create(cpu.threads));
  std::vector<Trial> trials;
  for (uint32_t seed = 0; trials.empty() || deadline.Passed() < 0.9 / kRounds; ++seed) {
    absl::StatusOr<SyntheticGraph> synthetic = graphs.Draw(seed, device);
    if (synthetic.ok())
      RETURN_IF_ERROR(PayVisit(*std::move(synthetic), stopwatch, trials.emplace_back(seed)));
  }
  for (size_t visit = trials.size(); deadline.Passed() < 1; ++visit) {
    if (visit % trials.size() == 0 && visit / trials.size() >= kRounds)
      std::ranges::sort(trials, std::greater(), &Trial::best_pace_us);
    Trial& trial = trials[visit % trials.size()];
    ASSIGN_OR_RETURN(SyntheticGraph synthetic, graphs.Draw(trial.seed, device));
    RETURN_IF_ERROR(PayVisit(std::move(synthetic), stopwatch, trial));
  }

  const auto summary = [pace_us = stopwatch.quiet_pace_us()](std::span<const Visit> visits) {
    return QuietTimes::Of(visits, pace_us);
  };
  HostMeasurements measured;
  // No one run has every step at its best, and it is whole runs that the prices must add up to.
  std::vector<double> runs_over_steps = {1}, differences;
  for (const Trial& trial : trials) {
    const QuietTimes times = summary(trial.visits);
    if (times.steps_us > 0) runs_over_steps.push_back(times.run_us / times.steps_us);
  }
  const double run_over_steps = Quantile(runs_over_steps, 0.5);
  for (const auto& [seed, visits] : trials) {
    ASSIGN_OR_RETURN(SyntheticGraph synthetic, graphs.Draw(seed, device));
    // A profile without fits yields the demands, and leaves the kernels as they were measured.
    synthetic.device.profile = std::make_shared<Profile>(cpu);
    const auto add = [&](const Demand& demand, double, double us) {
      // Short kernels are noisy, and matter little.
      measured.samples.push_back(
          {demand, us * run_over_steps, seed, std::clamp(std::sqrt(us / 150), 0.15, 1.5)});
    };
    RETURN_IF_ERROR(ForEachTimedNode(synthetic.graph, synthetic.device, summary(visits), add));
    const std::span<const Visit> all = visits;
    if (all.size() > 1 && !all[0].steps.empty())
      differences.push_back(std::abs(std::log(summary(all.first(all.size() / 2)).steps_us /
                                              summary(all.subspan(all.size() / 2)).steps_us)));
  }
  if (!differences.empty()) measured.repeatability = Quantile(differences, 0.5);
  return measured;
}

absl::StatusOr<ModelMeasurements> MeasureModel(Session& session, const TensorMap& feeds,
                                               const Device& device, double seconds,
                                               const Progress& progress) {
  constexpr double kEnoughMicroseconds = 50'000;
  const Deadline deadline(seconds, progress);
  std::vector<Visit> visits;
  while (visits.empty() || deadline.Passed() < 1) {
    ASSIGN_OR_RETURN(visits.emplace_back(),
                     Visit::To(session, feeds, std::max(kEnoughMicroseconds, seconds * 1e6 / 50)));
  }
  // The lower decile of so many runs is a quiet time already. Correcting them by their paces first
  // would make it pick those that a noisy pace had corrected too far, which were a tenth too low.
  const QuietTimes times = QuietTimes::Of(visits, std::nullopt);

  struct Layer {
    Likeness likeness;
    double priced_us = 0, measured_us = 0;
  };
  std::map<Profile::Key, std::vector<Layer>> layers;
  const auto add = [&](const Demand& demand, double priced_us, double measured_us) {
    std::vector<Layer>& known = layers[{demand.kind, demand.arithmetic}];
    const auto found = std::ranges::find(known, demand.likeness, &Layer::likeness);
    Layer& layer = found != known.end() ? *found : known.emplace_back(demand.likeness);
    layer.priced_us += priced_us, layer.measured_us += measured_us * times.run_us / times.steps_us;
  };
  RETURN_IF_ERROR(ForEachTimedNode(session.graph(), device, times, add));
  ModelMeasurements measured{.run_us = times.run_us};
  for (const auto& [key, known] : layers) {
    for (const auto& [likeness, priced_us, measured_us] : known)
      measured.layers[key].push_back(
          {likeness, static_cast<float>(std::clamp(measured_us / priced_us, 1e-3, 1e3))});
  }
  return measured;
}

}  // namespace grapnel
