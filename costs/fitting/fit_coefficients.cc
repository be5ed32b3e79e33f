#include <algorithm>
#include <cmath>

#include "costs/fitting/fitting.h"

// Gradient descent on the coefficients' logarithms, so that they stay positive. The loss is about
// the absolute error of the time's logarithm. For means it is that of a gamma distribution, which
// is least where measured over estimated averages 1. A prior holds what the samples do not decide
// in place.

namespace grapnel {
namespace {

using Vector = std::array<double, Demand::kMaxCoefficients>;

constexpr int kDescentSteps = 300;
constexpr size_t kSamplesPerStep = 1000;
constexpr double kPrior = 0.15;        // As a share of one sample's pull.
constexpr double kSmoothError = 0.05;  // The loss is quadratic below this.
constexpr double kPriorOfEachSample = 0.002;
// For means: the error that pulls as hard as any does for medians, and the one that pulls hardest.
constexpr double kTypicalError = 0.1, kLargestExcess = 1;

// A soft minimum over the algorithms lets one that is a little too slow still learn.
void AddGradient(const Fit& fit, const Sample& sample, const FitOptions& options, int squarings,
                 double weight, Vector& gradient) {
  constexpr int kMaxAlgorithms = 16;
  std::array<AlgorithmTime, kMaxAlgorithms> algorithms{};
  const Demand& demand = sample.demand;
  for (const Demand::Term& term : demand.terms)
    algorithms[term.algorithm].us[term.resource] += fit.coefficients[term.coefficient] * term.us;
  std::array<double, kMaxAlgorithms> overlapped{}, total{}, share{};
  double least = INFINITY, shares = 0, estimate = 0;
  for (int i = 0; i <= demand.algorithm; ++i) {
    algorithms[i].overlaps_closely = demand.overlaps_closely;
    overlapped[i] = algorithms[i].overlapped_us();
    least = std::min(least, total[i] = algorithms[i].us[Demand::kSerial] + overlapped[i]);
  }
  for (int i = 0; i <= demand.algorithm; ++i) {
    share[i] = least / total[i];
    for (int k = 0; k < squarings; ++k) share[i] *= share[i];
    shares += share[i];
    estimate += share[i] * total[i];
  }
  const double ratio = estimate / shares / sample.measured_us;
  const double slope =
      options.fits_means
          ? std::max(1 - 1 / ratio, -kLargestExcess) / kTypicalError
          : std::min(ratio, 2.0) * std::clamp(std::log(ratio) / kSmoothError, -1.0, 1.0);
  const double pull = weight * sample.weight * slope / shares;
  for (const Demand::Term& term : demand.terms) {
    const double part =
        term.resource == Demand::kSerial
            ? 1
            : algorithms[term.algorithm].us[term.resource] / overlapped[term.algorithm];
    const double exposed = demand.overlaps_closely ? part * part * part : part;
    gradient[term.coefficient] += pull * share[term.algorithm] * exposed *
                                  fit.coefficients[term.coefficient] * term.us /
                                  total[term.algorithm];
  }
}

}  // namespace

double CommonLogarithm(const Samples& samples, const Fit& fit) {
  std::vector<std::pair<double, double>> errors;
  double rest = 0;
  for (const Sample* sample : samples) {
    errors.emplace_back(
        std::log(sample->measured_us / FastestAlgorithm(fit, sample->demand).total_us()),
        sample->weight);
    rest += sample->weight / 2;
  }
  std::ranges::sort(errors);
  return std::ranges::find_if(errors,
                              [&](const auto& error) { return (rest -= error.second) <= 0; })
      ->first;
}

void FitCoefficients(const Samples& samples, Fit& fit, const FitOptions& options) {
  if (samples.empty()) return;
  const double common = CommonLogarithm(samples, fit);
  for (double& coefficient : fit.coefficients) coefficient *= std::exp(common);
  const Vector start = fit.coefficients;
  // A CPU has thousands of samples, whose noise would otherwise let one term stand in for another.
  // That fits them as well, and carries over badly to other work and other processors.
  double prior = kPrior;
  for (const Sample* sample : samples)
    prior += options.fits_means ? kPriorOfEachSample * sample->weight : 0;
  Vector logarithms{}, momentum{}, energy{};
  const size_t stride = (samples.size() + kSamplesPerStep - 1) / kSamplesPerStep;
  for (int step = 0; step < kDescentSteps; ++step) {
    Vector gradient{};
    const double progress = static_cast<double>(step) / kDescentSteps;
    for (size_t i = step % stride; i < samples.size(); i += stride)
      AddGradient(fit, *samples[i], options, 3 + static_cast<int>(4 * progress),
                  static_cast<double>(stride), gradient);
    // Adam, with a step that shrinks to nothing.
    for (size_t i = 0; i < gradient.size(); ++i) {
      gradient[i] += prior * logarithms[i] / kSmoothError / 4;
      momentum[i] += (gradient[i] - momentum[i]) * 0.2;
      energy[i] += (gradient[i] * gradient[i] - energy[i]) * std::max(0.02, 1.0 / (step + 1));
      logarithms[i] -= 0.12 * (1 - progress) * momentum[i] / (std::sqrt(energy[i]) + 1e-9);
      fit.coefficients[i] = start[i] * std::exp(logarithms[i]);
    }
  }
}

}  // namespace grapnel
