#ifndef GRAPNEL_CALIBRATION_CALIBRATION_H_
#define GRAPNEL_CALIBRATION_CALIBRATION_H_

#include <functional>
#include <vector>

#include "costs/fitting/fitting.h"
#include "runtime/session.h"

namespace grapnel {

// Is told the share of the time that has passed.
using Progress = std::function<void(double)>;

struct HostMeasurements {
  std::vector<Sample> samples;
  double repeatability = 0;  // As in Profile.
};

// Times this host's kernels inside synthetic graphs, for about `seconds`.
absl::StatusOr<HostMeasurements> MeasureHost(const Cpu& cpu, double seconds,
                                             const Progress& progress);

struct ModelMeasurements {
  std::map<Profile::Key, std::vector<Measurement>> layers;  // Those that are alike count as one.
  double run_us = 0;
};
// Times a static session's nodes for about `seconds`, against their prices on `device`.
absl::StatusOr<ModelMeasurements> MeasureModel(Session& session, const TensorMap& feeds,
                                               const Device& device, double seconds,
                                               const Progress& progress);

}  // namespace grapnel

#endif  // GRAPNEL_CALIBRATION_CALIBRATION_H_
