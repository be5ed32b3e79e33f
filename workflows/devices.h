#ifndef GRAPNEL_WORKFLOWS_DEVICES_H_
#define GRAPNEL_WORKFLOWS_DEVICES_H_

#include <optional>
#include <string>

#include "runtime/session.h"
#include "workflows/model.h"

namespace grapnel {

struct DeviceRequest {
  std::string name = "cpu";  // Or a built-in card's in any case, or a profile's path.
  // Otherwise another CPU's profile keeps the thread count that it was measured with.
  bool threads_given = false;
  std::string cache_folder;  // Where this host's profiles are. Empty for nowhere.
  Runtime runtime = Runtime::kFused;
  // Otherwise it only chooses kernels, and a host whose rates are not known yet is not measured.
  bool is_for_prices = true;
};

inline constexpr int kMaxThreads = 1024;

// The user's. Empty without a home.
std::string CacheFolder();
std::string HostProfilePath(const std::string& cache_folder, int threads);

std::string DeviceNames();
// What looks like a path is left to fail as a file.
absl::Status CheckDeviceName(const std::string& name);

// With the threads, precision and algorithms of `session`. Notes say where a profile does not fit.
absl::StatusOr<Device> OpenDevice(const DeviceRequest& request, const SessionOptions& session,
                                  Notes& notes);
// Each is taken to have at most `max_bytes`. All but the name of `common` holds for each.
absl::StatusOr<std::vector<Device>> OpenDevices(const std::vector<std::string>& names,
                                                DeviceRequest common, const SessionOptions& session,
                                                int64_t max_bytes, Notes& notes);

// Takes what a session runs on, in any case: cpu, reference, cuda, or cuda:N for another card.
absl::Status ChooseBackend(std::string_view name, SessionOptions& session);

// Of a session on this host.
absl::Status CheckPrecision(const SessionOptions& session);

// Has a session on the CPU choose its kernels as this host's prices do, with its profile if any.
absl::Status UseCalibration(const DeviceRequest& request, SessionOptions& session, Notes& notes,
                            bool for_prices = false);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_DEVICES_H_
