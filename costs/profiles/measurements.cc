#include "costs/profiles/measurements.h"

namespace grapnel {

// A mean that is weighted by the inverse of the distance's fourth power. The fits themselves take
// part as one measurement with a factor of 1, at a distance of 1. So a layer that was measured gets
// its own factor, the same layer at four times the batch keeps nine tenths of that, and one with
// four times the channels is left alone.
NearbyFactor FactorNear(const std::vector<Measurement>& measurements, const Likeness& likeness) {
  constexpr float kNearest = 0.02F, kFurthest = 2;
  double sum = 1, weights = 1;
  for (const Measurement& measurement : measurements) {
    const float square = likeness.SquaredDistance(measurement.likeness) + kNearest;
    if (square > kFurthest) continue;
    const double weight = 1 / (square * square);
    sum += weight * measurement.factor, weights += weight;
  }
  return {sum / weights, 1 - 1 / weights};
}

void AddMeasurement(const Measurement& added, std::vector<Measurement>& measurements) {
  std::erase_if(measurements,
                [&](const Measurement& old) { return old.likeness == added.likeness; });
  measurements.push_back(added);
}

}  // namespace grapnel
