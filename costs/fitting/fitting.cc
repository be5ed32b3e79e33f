#include "costs/fitting/fitting.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <set>

#include "costs/fitting/statistics.h"

namespace grapnel {
namespace {

Fit FitOf(const Samples& samples, const FitOptions& options) {
  Fit fit;
  fit.coefficients = options.prior.coefficients;
  FitCoefficients(samples, fit, options);
  if (options.grows_trees) GrowTrees(samples, fit, options);
  return fit;
}

// Measured over estimated, for samples whose group took no part in the estimate.
std::vector<double> HeldOutRatios(const Samples& samples, const FitOptions& options) {
  constexpr int kFolds = 5;
  std::map<uint64_t, int> fold_of;
  for (const Sample* sample : samples) fold_of[sample->group] = 0;
  std::vector<int> folds(fold_of.size());
  for (size_t i = 0; i < folds.size(); ++i) folds[i] = static_cast<int>(i % kFolds);
  // NOLINTNEXTLINE(bugprone-random-generator-seed): results must repeat.
  std::ranges::shuffle(folds, std::mt19937());
  for (size_t i = 0; auto& [group, fold] : fold_of) fold = folds[i++];

  std::vector<double> ratios;
  for (int fold = 0; fold < kFolds && ratios.size() < options.enough_held_out; ++fold) {
    Samples kept, held;
    for (const Sample* sample : samples)
      (fold_of[sample->group] == fold ? held : kept).push_back(sample);
    std::erase_if(held, [](const Sample* sample) { return !sample->is_resolved; });
    if (held.empty()) continue;
    const Fit fit = FitOf(kept, options);
    for (const Sample* sample : held) {
      const AlgorithmTime fastest = FastestAlgorithm(fit, sample->demand);
      ratios.push_back(sample->measured_us / fastest.total_us() /
                       Correction(fit, FeaturesOf(sample->demand, fastest)));
    }
  }
  return ratios;
}

}  // namespace

Fit FitAndJudge(const Samples& samples, const FitOptions& options) {
  Fit fit = FitOf(samples, options);
  fit.samples = std::ssize(samples);
  Samples resolved = samples;
  std::erase_if(resolved, [](const Sample* sample) { return !sample->is_resolved; });
  const Demand& first = (resolved.empty() ? samples : resolved)[0]->demand;
  fit.least = fit.most = {first.features.begin(), first.features.begin() + first.scope};
  for (const Sample* sample : resolved) {
    for (size_t i = 0; i < std::min(first.scope, sample->demand.scope); ++i) {
      fit.least[i] = std::min(fit.least[i], sample->demand.features[i]);
      fit.most[i] = std::max(fit.most[i], sample->demand.features[i]);
    }
  }
  const std::vector<double> ratios = HeldOutRatios(samples, options);
  for (const double ratio : ratios)
    fit.mean_error += std::abs(1 / ratio - 1) / static_cast<double>(ratios.size());
  // Fewer say nothing about the tails.
  constexpr size_t kLeastForAnInterval = 20;
  if (ratios.size() >= kLeastForAnInterval) {
    fit.low = std::min(Quantile(ratios, 0.05), 1.0);
    fit.high = std::max(Quantile(ratios, 0.95), 1.0);
  }
  return fit;
}

std::map<Profile::Key, Samples> ByClass(const std::vector<Sample>& samples) {
  std::map<Profile::Key, Samples> classes;
  for (const Sample& sample : samples)
    classes[{sample.demand.kind, sample.demand.arithmetic}].push_back(&sample);
  return classes;
}

Profile::Fits FitSamples(const std::vector<Sample>& samples, const Profile::Fits& priors) {
  Profile::Fits fits;
  for (const auto& [key, members] : ByClass(samples)) {
    FitOptions options{.most_trees = 100, .fits_means = true};
    if (const auto prior = priors.find(key); prior != priors.end()) options.prior = prior->second;
    Fit& fit = fits[key] = FitAndJudge(members, options);
    std::set<Likeness::Cell> cells;
    for (const Sample* sample : members) cells.insert(sample->demand.likeness.cell());
    fit.cells = {cells.begin(), cells.end()};
  }
  return fits;
}

}  // namespace grapnel
