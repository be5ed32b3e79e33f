#ifndef GRAPNEL_WORKFLOWS_TIMING_CALIBRATE_H_
#define GRAPNEL_WORKFLOWS_TIMING_CALIBRATE_H_

#include <functional>
#include <string>
#include <vector>

#include "costs/fitting/timing_table.h"
#include "costs/profiles/profile.h"
#include "workflows/execute.h"

namespace grapnel {

inline constexpr double kLongestCalibration = 3600;  // In seconds.

struct CalibrationRequest {
  std::string output;  // By default in the cache folder, where the device "cpu" is looked for.
  std::string cache_folder, credit;
  int threads = 1;
  std::optional<double> seconds;  // By default 160, or 5 for a model.
  std::function<void(double)> progress = [](double) {};
  std::vector<std::string> timings, cards;  // With timings, it measures nothing.
};

struct StoredProfile {
  std::string path;
  Profile profile;
  // If a model was measured: its distinct layers, its time, and its price before.
  struct Learned {
    int64_t layers = 0;
    double measured_us = 0, priced_us = 0;
  };
  std::optional<Learned> learned;
};

absl::StatusOr<StoredProfile> CalibrateAndStore(const CalibrationRequest& request, Notes& notes);
// Adds a model's layers, as they run on this host, to the profile that is there or to a new one.
absl::StatusOr<StoredProfile> CalibrateOnModel(Model model, const CalibrationRequest& request,
                                               ExecutionOptions execution, Notes& notes);

absl::StatusOr<std::vector<TimingRow>> ReadTimings(const std::string& path, bool measured);

// Fits the rows whose device is among `cards`. Without any, the files must hold one card.
absl::StatusOr<Profile> CalibrateCard(const std::vector<std::string>& paths,
                                      const std::vector<std::string>& cards, Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_TIMING_CALIBRATE_H_
