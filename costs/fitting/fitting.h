#ifndef GRAPNEL_COSTS_FITTING_FITTING_H_
#define GRAPNEL_COSTS_FITTING_FITTING_H_

#include <cstdint>
#include <vector>

#include "costs/profiles/profile.h"

namespace grapnel {

struct Sample {
  Demand demand;
  double measured_us;
  uint64_t group;  // Samples of one group are held out together.
  double weight = 1;
  double harness_us = 0;  // What was taken off the measurement.
  // False if the harness's noise hides its time, so that it backs no price and judges no fit.
  bool is_resolved = true;
};
using Samples = std::vector<const Sample*>;

struct FitOptions {
  Fit prior;  // Coefficients that the samples do not decide stay in proportion to its.
  bool grows_trees = true;
  size_t most_trees = 400;
  // A graph's price is a sum, which comes out right if each term is a mean. A median is low, since
  // an op can be far slower than its price and never far faster. It does resist false samples.
  bool fits_means = false;
  size_t enough_held_out = 400;  // Folds are left out until so many samples have judged the fit.
};

// The same samples give the same fit. They are of one class and arithmetic.
Fit FitAndJudge(const Samples& samples, const FitOptions& options = {});
std::map<Profile::Key, Samples> ByClass(const std::vector<Sample>& samples);
// A fit for each class and arithmetic among a CPU's samples, each of which starts from its prior.
Profile::Fits FitSamples(const std::vector<Sample>& samples, const Profile::Fits& priors);

// The steps of a fit. The first moves the coefficients from where they are, and the second sets the
// trees.
void FitCoefficients(const Samples& samples, Fit& fit, const FitOptions& options = {});
void GrowTrees(const Samples& samples, Fit& fit, const FitOptions& options = {});
// The weighted median of the logarithm of each measurement over the fit's physics.
double CommonLogarithm(const Samples& samples, const Fit& fit);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_FITTING_FITTING_H_
