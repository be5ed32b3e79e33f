#ifndef GRAPNEL_WORKFLOWS_TIMING_CALIBRATE_H_
#define GRAPNEL_WORKFLOWS_TIMING_CALIBRATE_H_

#include <functional>
#include <string>
#include <vector>

#include "costs/fitting/timing_table.h"
#include "costs/profiles/profile.h"
#include "workflows/model.h"

namespace grapnel {

// Measuring and fitting together take about `seconds`.
absl::StatusOr<Profile> CalibrateHost(int threads, double seconds,
                                      const std::function<void(double)>& progress);

struct CalibrationRequest {
  std::string output;  // By default in the cache folder, where the device "cpu" is looked for.
  std::string cache_folder, credit;
  int threads = 1;
  double seconds = 160;
  std::function<void(double)> progress = [](double) {};
  std::vector<std::string> timings, cards;  // With timings, it measures nothing.
};

struct StoredProfile {
  std::string path;
  Profile profile;
};

absl::StatusOr<StoredProfile> CalibrateAndStore(const CalibrationRequest& request, Notes& notes);

absl::StatusOr<std::vector<TimingRow>> ReadTimings(const std::string& path, bool measured);

// Fits the rows whose device is among `cards`. Without any, the files must hold one card.
absl::StatusOr<Profile> CalibrateCard(const std::vector<std::string>& paths,
                                      const std::vector<std::string>& cards, Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_TIMING_CALIBRATE_H_
