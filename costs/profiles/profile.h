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

namespace grapnel {

// Grows when a change to the CPU's kernels outdates their measurements.
inline constexpr int kCpuKernelVersion = 3;

// A device, and what was measured on it.
struct Profile {
  using Key = std::pair<KernelClass, Arithmetic>;
  using Fits = std::map<Key, Fit>;

  std::variant<Cpu, Card> hardware;
  std::string credit;  // Whose measurements these are.
  int kernel_version = 0;
  // The median difference between two halves of the same measurements, as a fraction.
  double repeatability = 0;
  Fits fits;
};

// JSON, as proto/profile.proto describes. An error names the field.
absl::StatusOr<Profile> ParseProfile(std::string_view text);
absl::StatusOr<std::string> PrintProfile(const Profile& profile);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_PROFILES_PROFILE_H_
