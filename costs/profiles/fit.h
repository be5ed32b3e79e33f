#ifndef GRAPNEL_COSTS_PROFILES_FIT_H_
#define GRAPNEL_COSTS_PROFILES_FIT_H_

#include <array>
#include <cstdint>
#include <vector>

#include "costs/demand.h"

namespace grapnel {

// A decision tree that asks the same question across each level, so its answers index the leaves.
struct Tree {
  static constexpr int kMaxDepth = 6;

  int depth = 0;
  std::array<uint8_t, kMaxDepth> features{};
  std::array<float, kMaxDepth> thresholds{};
  float scale = 0;
  std::array<int8_t, 1 << kMaxDepth> leaves{};  // Times `scale`, a term of the time's logarithm.

  // Three that come from the physics, and then the demand's own.
  using Features = std::array<float, 3 + Demand::kMaxFeatures>;
  int LeafOf(const Features& values) const {
    int leaf = 0;
    // A fixed count lets the compiler unroll it, and the mask drops the levels that are not there.
#pragma GCC unroll 8
    for (int level = kMaxDepth - 1; level >= 0; --level)
      leaf = 2 * leaf + int{values[features[level]] > thresholds[level]};
    return leaf & ((1 << depth) - 1);
  }
};

// What measurements say about one class of kernels. A default one leaves the physics as it is.
struct Fit {
  Fit() { coefficients.fill(1); }

  std::array<double, Demand::kMaxCoefficients> coefficients;
  std::vector<Tree> trees;
  std::vector<float> least, most;     // Of each feature in the scope.
  std::vector<Likeness::Cell> cells;  // On a CPU: those that hold a sample.
  // Of measurements that were held out, nine in ten lay between these multiples of their estimates.
  double low = 0.5, high = 2;
  double mean_error = 0;  // On the same.
  int64_t samples = 0;

  // The rest is for cards. Work that the fit does not cover takes `level` times what the cards'
  // shared fit says. Without a level, the fit extrapolates by itself.
  double level = 0;
  double shortest_us = 0;  // Hardly any of its samples was quicker, so it covers nothing that is.
  double harness_us = 0;   // What the benchmark added to each time. No price includes it.
  bool borrowed = false;   // It was measured on another card with the same chip.

  // Whether each size is within about a factor of two of those that were measured. With cells, they
  // must all be so near one sample.
  bool Covers(const Demand& demand) const;
};

// One algorithm's totals by resource, or those of the fastest.
struct AlgorithmTime {
  std::array<double, 3> us{};
  int algorithm = 0;
  bool overlaps_closely = false;  // As in Demand.

  double overlapped_us() const;
  double total_us() const { return us[Demand::kSerial] + overlapped_us(); }
};
AlgorithmTime FastestAlgorithm(const Fit& fit, const Demand& demand);
Tree::Features FeaturesOf(const Demand& demand, const AlgorithmTime& fastest);

// The factor by which the trees correct the fastest algorithm.
double Correction(const Fit& fit, const Tree::Features& features);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_PROFILES_FIT_H_
