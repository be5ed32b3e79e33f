#include "calibration/calibration.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/status.h"
#include "calibration/synthetic_graphs.h"
#include "costs/estimator.h"
#include "costs/fitting/statistics.h"
#include "optimizers/pipeline.h"
#include "runtime/session.h"

// A machine's speed drifts, so each graph is visited once in each of several rounds, and keeps the
// lower decile of all its runs.

namespace grapnel {
namespace {

constexpr int kRounds = 4;

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Trial {
  SyntheticGraph synthetic;
  Device device;  // What chooses its kernels.
  std::vector<std::string> step_names;
  std::vector<std::vector<double>> step_us;   // By step, and then by run.
  std::array<std::vector<double>, 2> totals;  // Of the even rounds and the odd ones.
};

// Sessions are made anew, since all their packed weights would not fit in memory.
absl::Status Visit(Trial& trial, int round) {
  constexpr int kLeastRuns = 2, kMostRuns = 12;
  constexpr double kEnoughMicroseconds = 4000;
  ASSIGN_OR_RETURN(const auto session,
                   Session::Create(trial.synthetic.graph.Clone(),
                                   {.threads = trial.device.threads, .priced_as = trial.device}));
  RETURN_IF_ERROR(session->Run(trial.synthetic.feeds).status());
  const std::vector<Session::Step>& steps = session->steps();
  trial.step_us.resize(steps.size());
  trial.step_names.resize(steps.size());
  double spent_us = 0;
  for (int run = 0; run < kLeastRuns || (run < kMostRuns && spent_us < kEnoughMicroseconds);
       ++run) {
    RETURN_IF_ERROR(session->Run(trial.synthetic.feeds).status());
    double& total = trial.totals[round % 2].emplace_back();
    for (size_t i = 0; i < steps.size(); ++i) {
      trial.step_names[i] = steps[i].node->name();
      total += trial.step_us[i].emplace_back(steps[i].last_run_us);
    }
    spent_us += total;
  }
  return absl::OkStatus();
}

absl::Status AddSamples(const Trial& trial, uint64_t group, std::vector<Sample>& samples) {
  // A profile without fits yields the demands, and leaves the kernels as they were measured.
  Device device = trial.device;
  device.profile = std::make_shared<Profile>(HostCpu(device.threads));
  const Estimator estimator(device, Estimator::kLeaveUnpriced);
  std::vector<Demand> demands;
  ASSIGN_OR_RETURN(const GraphCost cost, estimator.Price(trial.synthetic.graph, &demands));
  std::vector<double> totals = trial.totals[0];
  totals.insert(totals.end(), trial.totals[1].begin(), trial.totals[1].end());
  absl::flat_hash_map<std::string, double> step_us;
  double sum = 0;
  for (size_t i = 0; i < trial.step_us.size(); ++i)
    sum += step_us[trial.step_names[i]] = Quantile(trial.step_us[i], 0.1);
  // No one run has every step at its best, and it is whole runs that the estimates must add up to.
  const double scale = Quantile(totals, 0.1) / sum;
  for (size_t i = 0; i < demands.size(); ++i) {
    const double us = step_us[cost.nodes[i].node->name()] * scale;
    // Short kernels are noisy, and matter little.
    if (us > 0 && !demands[i].terms.empty())
      samples.push_back({demands[i], us, group, std::clamp(std::sqrt(us / 150), 0.15, 2.0)});
  }
  return absl::OkStatus();
}

// To choose between kernels, a fit must also have seen each where instruction counts would not pick
// it. Seven has no factor in common with the turns of SyntheticGraphs::Draw.
Device WithKernelForTurn(Device device, uint32_t seed) {
  using enum KernelId;
  constexpr std::array kPreferred = {kUnknown, kOneDnn,  kUnknown, kDirect,
                                     kOneDnn,  kUnknown, kWinograd};
  device.preferred_kernel = kPreferred[seed % kPreferred.size()];
  return device;
}

}  // namespace

absl::StatusOr<HostMeasurements> MeasureHost(int threads, double seconds,
                                             const std::function<void(double)>& progress) {
  const double start = Now();
  const Device device = HostDevice(threads);
  // The longest ops take a few milliseconds, or less in a hurried calibration.
  ASSIGN_OR_RETURN(const auto graphs, SyntheticGraphs::Create(device.fma_gflops * 1e9 *
                                                              std::min(seconds / 150, 1.0) * 3e-3));
  const auto passed = [&] {
    const double share = (Now() - start) / seconds;
    progress(std::min(share, 1.0));
    return share;
  };

  std::vector<Trial> trials;
  for (uint32_t seed = 0; trials.empty() || passed() < 1.05 / kRounds; ++seed) {
    absl::StatusOr<SyntheticGraph> synthetic = graphs.Draw(seed);
    if (!synthetic.ok()) continue;  // Its weights would not fit, or it has none to train.
    if (synthetic->wants_optimizing)
      RETURN_IF_ERROR(RunPipeline(synthetic->graph, {Target::kCpu, device}).status());
    RETURN_IF_ERROR(
        Visit(trials.emplace_back(*std::move(synthetic), WithKernelForTurn(device, seed)), 0));
  }
  for (size_t visit = trials.size(); passed() < 1; ++visit)
    RETURN_IF_ERROR(Visit(trials[visit % trials.size()], static_cast<int>(visit / trials.size())));

  HostMeasurements measured{.graphs = static_cast<int>(trials.size())};
  std::vector<double> differences;
  for (size_t i = 0; i < trials.size(); ++i) {
    RETURN_IF_ERROR(AddSamples(trials[i], i, measured.samples));
    const auto& [even, odd] = trials[i].totals;
    if (!odd.empty() && !trials[i].step_us.empty())
      differences.push_back(std::abs(std::log(Quantile(even, 0.1) / Quantile(odd, 0.1))));
  }
  if (!differences.empty()) measured.repeatability = Quantile(differences, 0.5);
  return measured;
}

}  // namespace grapnel
