#ifndef GRAPNEL_COSTS_PROFILES_PROFILE_H_
#define GRAPNEL_COSTS_PROFILES_PROFILE_H_

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "costs/devices/hardware.h"
#include "costs/profiles/fit.h"
#include "costs/profiles/measurements.h"

namespace grapnel {

// A device, and what was measured on it.
struct Profile {
  using Key = std::pair<KernelClass, Arithmetic>;
  using Fits = std::map<Key, Fit>;

  std::variant<Cpu, Card> hardware;
  std::string credit;      // Whose measurements these are.
  int kernel_version = 0;  // For a CPU: CpuKernelVersion() when it was measured.
  // The median difference between two halves of the same measurements, as a fraction.
  double repeatability = 0;
  Fits fits;
  std::map<Key, std::vector<Measurement>> measurements;
};

// A hash of the sources of the CPU's kernels and their terms. So any change to them outdates the
// profiles that were measured before.
int CpuKernelVersion();

// Fits to the kernels with vectors of so many floats, relative to a core's measured rates.
const Profile::Fits& BuiltInCpuFits(int lanes);

// JSON, as proto/profile.proto describes. An error names the field.
absl::StatusOr<Profile> ParseProfile(std::string_view text);
absl::StatusOr<std::string> PrintProfile(const Profile& profile);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_PROFILES_PROFILE_H_
