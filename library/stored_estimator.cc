#include "library/stored_estimator.h"

#include "base/enum_names.h"
#include "base/status.h"
#include "costs/profiles/profile.h"
#include "reports/format.h"

namespace grapnel::library {
namespace {

// Version 2 added the runtime, and whether a CPU multiplies bytes. Version 3 added the CPU's
// measured rates, without which it is priced by its instruction counts.
constexpr int kEstimatorVersion = 3;

void ForEachField(auto& estimator, const auto& visit) {
  auto& device = estimator.device;
  visit("description", device.description);
  visit("fma_gflops", device.fma_gflops);
  visit("vector_gflops", device.vector_gflops);
  visit("gigabytes_per_second", device.gigabytes_per_second);
  visit("launch_us", device.launch_us);
  visit("threads", device.threads);
  visit("winograd", device.uses_winograd);
  visit("lanes", device.lanes);
  visit("memory_bytes", device.memory_bytes);
  visit("profile_fits", device.profile_fits);
  visit("optimize", estimator.execution.optimize);
  visit("disabled_passes", estimator.execution.disabled_passes);
  visit("notes", estimator.notes);
}

absl::Status CheckRanges(const Device& device) {
  const bool has_rates =
      device.fma_gflops > 0 && device.vector_gflops > 0 && device.gigabytes_per_second > 0;
  const bool has_lanes =
      device.lanes == 0 || device.lanes == 4 || device.lanes == 8 || device.lanes == 16;
  return has_rates && has_lanes && device.launch_us >= 0 && device.threads >= 1 &&
                 device.threads <= kMaxThreads
             ? absl::OkStatus()
             : Invalid("a rate, the lanes or the threads are out of range");
}

}  // namespace

absl::StatusOr<std::string> PrintEstimator(const grapnel_estimator& estimator) {
  Json json = {{"version", kEstimatorVersion},
               {"precision", NameOf(estimator.device.precision)},
               {"runtime", NameOf(estimator.device.runtime.value_or(Runtime::kFused))},
               {"multiplies_bytes", estimator.device.multiplies_bytes},
               {"has_tiles", estimator.device.has_tiles},
               {"name", estimator.name},
               {"profile", ""}};
  if (estimator.device.profile) {
    ASSIGN_OR_RETURN(json["profile"], PrintProfile(*estimator.device.profile));
  }
  if (estimator.device.cpu) {
    ASSIGN_OR_RETURN(json["cpu"], PrintProfile({*estimator.device.cpu}));
  }
  ForEachField(estimator, [&](const char* name, const auto& value) { json[name] = value; });
  return Dump(json);
}

absl::StatusOr<grapnel_estimator> ParseEstimator(std::string_view text) try {
  const Json json = Json::parse(text);
  if (json.at("version") < 1 || json.at("version") > kEstimatorVersion)
    return Unsupported("it is from a later release");
  grapnel_estimator estimator;
  ForEachField(estimator, [&](const char* name, auto& value) { json.at(name).get_to(value); });
  Device& device = estimator.device;
  const auto precision = EnumNamed<Precision>(json.at("precision").get<std::string>());
  if (!precision) return Invalid("its precision is unknown");
  device.precision = *precision;
  device.multiplies_bytes = json.value("multiplies_bytes", false);
  device.has_tiles = json.value("has_tiles", false);
  estimator.name = json.value("name", "");
  const auto runtime = EnumNamed<Runtime>(json.value("runtime", "fused"));
  if (!runtime) return Invalid("its runtime is unknown");
  RETURN_IF_ERROR(CheckRanges(device));
  if (const auto& stored = json.at("profile").get_ref<const std::string&>(); !stored.empty()) {
    ASSIGN_OR_RETURN(Profile profile, ParseProfile(stored));
    if (const Card* card = std::get_if<Card>(&profile.hardware))
      device.card = *card, device.runtime = runtime;
    device.profile = std::make_shared<Profile>(std::move(profile));
  }
  if (json.contains("cpu")) {
    ASSIGN_OR_RETURN(const Profile described, ParseProfile(json.at("cpu").get<std::string>()));
    const Cpu* cpu = std::get_if<Cpu>(&described.hardware);
    if (cpu == nullptr || device.card) return Invalid("its cpu is a card");
    device.cpu = *cpu;
  }
  return estimator;
} catch (const Json::exception& error) {
  return Invalid(error.what());
}

}  // namespace grapnel::library
