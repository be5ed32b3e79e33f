#ifndef GRAPNEL_COSTS_GPU_RUNTIME_FIT_H_
#define GRAPNEL_COSTS_GPU_RUNTIME_FIT_H_

#include <array>
#include <map>
#include <string>
#include <utility>

#include "plan/runtimes/runtime.h"

namespace grapnel {

// What published times of whole models say about a runtime, beyond what single kernels do.
struct RuntimeFit {
  RuntimeFit() { factors.fill(1); }

  // From costs/profiles/runtimes.json. Work on tensor cores has a fit of its own.
  static const RuntimeFit& Of(Runtime runtime, bool tensor_cores);

  // It is 1 for a card on which no model was timed.
  double FactorOf(const std::string& model) const {
    return cards.contains(model) ? cards.at(model) : 1;
  }

  // `low` and `high`, which are further apart for such a card.
  std::pair<double, double> IntervalOn(const std::string& model) const;

  std::map<std::string, double> cards;           // What is left over on each, by its model.
  std::array<double, kCardKernelCount> factors;  // Its kernels' times over the measured kernels'.
  double gap_us = 0;                             // Between two kernels on the card.
  double dispatch_us = 0;                        // Of the host, for each op that it launches.
  // Of models that the fit did not see, nine in ten took between these multiples of their price.
  // Hosts differ far more than kernels do, so the time to dispatch has its own.
  double low = 0.5, high = 2;
  double host_low = 0.5, host_high = 2;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_RUNTIME_FIT_H_
