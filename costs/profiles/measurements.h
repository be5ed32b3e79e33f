#ifndef GRAPNEL_COSTS_PROFILES_MEASUREMENTS_H_
#define GRAPNEL_COSTS_PROFILES_MEASUREMENTS_H_

#include <vector>

#include "costs/likeness.h"

// What a profile has learned from a user's own models.

namespace grapnel {

// One of their layers.
struct Measurement {
  Likeness likeness;
  float factor = 1;  // Its time over what the fits say.
};

// What the measurements of one class of kernels say about another op of it.
struct NearbyFactor {
  double factor = 1;
  double trust = 0;  // From 0, where none is near, to 1.
};
NearbyFactor FactorNear(const std::vector<Measurement>& measurements, const Likeness& likeness);

// A newer measurement of the same layer at the same size replaces the older.
void AddMeasurement(const Measurement& added, std::vector<Measurement>& measurements);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_PROFILES_MEASUREMENTS_H_
