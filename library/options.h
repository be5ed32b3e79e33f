#ifndef GRAPNEL_LIBRARY_OPTIONS_H_
#define GRAPNEL_LIBRARY_OPTIONS_H_

#include "grapnel/c_api.h"
#include "workflows/planning/capacity.h"
#include "workflows/planning/compare.h"
#include "workflows/rewriting/optimize.h"
#include "workflows/rewriting/quantize.h"
#include "workflows/timing/bench.h"
#include "workflows/timing/calibrate.h"
#include "workflows/training.h"

namespace grapnel::library {

struct Settings {
  DeviceRequest device;
  ExecutionOptions execution;
  OptimizeOptions optimize;
};

// All take null for the defaults.
absl::StatusOr<Settings> SettingsOf(const grapnel_options* options);
absl::StatusOr<CompareRequest> CompareRequestOf(const grapnel_compare_options* options);
struct PlaceRequest {
  std::vector<std::string> devices;
  Link link;
  int64_t max_bytes = kSaturated;
};
absl::StatusOr<PlaceRequest> PlaceRequestOf(const grapnel_place_options* options);
absl::StatusOr<BenchRequest> BenchRequestOf(const grapnel_bench_options* options);
absl::StatusOr<CalibrationRequest> CalibrationRequestOf(const grapnel_calibrate_options* options);
absl::StatusOr<TrainingRequest> TrainingRequestOf(const grapnel_training_options* options);
absl::StatusOr<CapacityRequest> CapacityRequestOf(const grapnel_capacity_options* options);
// The data is not copied.
absl::StatusOr<QuantizeOptions> QuantizeOptionsOf(const grapnel_quantize_options* options);
absl::StatusOr<ModelRequest> RequestOf(const grapnel_load_options* options);

// The same with the device as a backend.
absl::StatusOr<ExecutionOptions> ExecutionOf(const grapnel_options* options);

}  // namespace grapnel::library

#endif  // GRAPNEL_LIBRARY_OPTIONS_H_
