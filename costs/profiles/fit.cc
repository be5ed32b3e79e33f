#include "costs/profiles/fit.h"

#include <algorithm>
#include <cmath>

namespace grapnel {

bool Fit::Covers(const Demand& demand) const {
  if (!cells.empty()) {
    const Likeness::Cell own = demand.likeness.cell();
    return std::ranges::any_of(cells, [&](const Likeness::Cell& cell) {
      return std::ranges::equal(cell, own, [](int a, int b) { return std::abs(a - b) <= 1; });
    });
  }
  for (size_t i = 0; i < std::min(demand.scope, least.size()); ++i) {
    if (demand.features[i] < least[i] / 2 || demand.features[i] > most[i] * 2) return false;
  }
  return samples > 0;
}

double AlgorithmTime::overlapped_us() const {
  const double compute = us[Demand::kCompute] * us[Demand::kCompute],
               memory = us[Demand::kMemory] * us[Demand::kMemory];
  return std::sqrt(overlaps_closely ? std::sqrt(compute * compute + memory * memory)
                                    : compute + memory);
}

AlgorithmTime FastestAlgorithm(const Fit& fit, const Demand& demand) {
  AlgorithmTime best;
  double best_us = INFINITY;
  for (auto term = demand.terms.begin(); term != demand.terms.end();) {
    AlgorithmTime time{.algorithm = term->algorithm, .overlaps_closely = demand.overlaps_closely};
    for (; term != demand.terms.end() && term->algorithm == time.algorithm; ++term)
      time.us[term->resource] += fit.coefficients[term->coefficient] * term->us;
    if (const double us = time.total_us(); us < best_us) best = time, best_us = us;
  }
  return best;
}

Tree::Features FeaturesOf(const Demand& demand, const AlgorithmTime& fastest) {
  const double total = fastest.total_us();
  Tree::Features features = {static_cast<float>(total),
                             static_cast<float>(fastest.us[Demand::kCompute] / total),
                             static_cast<float>(fastest.algorithm)};
  std::ranges::copy(demand.features, features.begin() + 3);
  return features;
}

double Correction(const Fit& fit, const Tree::Features& features) {
  // A damaged profile must not make an infinity.
  constexpr double kLargestLogarithm = 4;
  double logarithm = 0;
  for (const Tree& tree : fit.trees)
    logarithm += tree.scale * static_cast<float>(tree.leaves[tree.LeafOf(features)]);
  return std::exp(std::clamp(logarithm, -kLargestLogarithm, kLargestLogarithm));
}

}  // namespace grapnel
