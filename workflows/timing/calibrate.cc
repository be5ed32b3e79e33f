#include "workflows/timing/calibrate.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "calibration/calibration.h"
#include "costs/devices/cards.h"
#include "costs/devices/core_rates.h"
#include "costs/estimator.h"
#include "costs/fitting/card_fitting.h"
#include "workflows/devices.h"

namespace grapnel {
namespace {

std::string Listed(const std::set<std::string>& names) {
  return absl::StrJoin(names, ", ",
                       [](std::string* text, const std::string& name) { *text += Quoted(name); });
}

// A choice is a card's whole name, or a part that only one has.
absl::Status KeepChosenCards(const std::vector<std::string>& choices,
                             std::vector<TimingRow>& rows) {
  std::set<std::string> names, kept;
  for (const TimingRow& row : rows) names.insert(row.device);
  if (choices.empty()) {
    return names.size() == 1 ? absl::OkStatus()
                             : Invalid("the rows are from several cards; choose with --card among ",
                                       Listed(names));
  }
  for (const std::string& choice : choices) {
    std::set<std::string> matches = names;
    std::erase_if(matches, [&](const std::string& name) {
      return names.contains(choice) ? name != choice : !absl::StrContainsIgnoreCase(name, choice);
    });
    if (matches.size() != 1)
      return Invalid("--card ", Quoted(choice), " must name one of ",
                     Listed(matches.empty() ? names : matches));
    kept.merge(matches);
  }
  std::erase_if(rows, [&](const TimingRow& row) { return !kept.contains(row.device); });
  return absl::OkStatus();
}

// Checked first, so that minutes of measuring are not lost.
absl::StatusOr<std::string> ProfileDestination(const CalibrationRequest& request) {
  std::filesystem::path path = request.output;
  std::error_code error;
  if (path.empty()) {
    if (request.cache_folder.empty())
      return Invalid("there is no home folder; name a file with -o");
    std::filesystem::create_directories(request.cache_folder, error);
    path = HostProfilePath(request.cache_folder, request.threads);
  }
  if (std::filesystem::is_directory(path, error))
    return Invalid(Printable(path.string()), ": is a folder");
  if (access(std::filesystem::absolute(path, error).parent_path().c_str(), W_OK) != 0)
    return absl::ErrnoToStatus(errno, Printable(path.string()));
  return path.string();
}

// The known card whose data sheet explains the rows best.
const Card& NearestCard(const std::vector<TimingRow>& rows) {
  const auto error_of = [&](const auto& known) {
    const Fit unfitted;
    double error = 0;
    for (const Sample& sample : SamplesOn(known.second, rows))
      error += std::abs(
          std::log(FastestAlgorithm(unfitted, sample.demand).total_us() / sample.measured_us));
    return error;
  };
  std::vector<double> errors;
  std::ranges::transform(KnownCards(), std::back_inserter(errors), error_of);
  return std::next(KnownCards().begin(), std::ranges::min_element(errors) - errors.begin())->second;
}

absl::StatusOr<Profile> CalibrateHost(const CalibrationRequest& request) {
  constexpr double kMeasuringShare = 0.93;
  const Cpu cpu = HostCpu(request.threads, MeasureCoreRates());
  ASSIGN_OR_RETURN(const HostMeasurements measured,
                   MeasureHost(cpu, request.seconds.value_or(160) * kMeasuringShare,
                               [&](double share) { request.progress(share * kMeasuringShare); }));
  Profile profile{cpu, "", CpuKernelVersion(), measured.repeatability,
                  FitSamples(measured.samples, BuiltInCpuFits(cpu.lanes))};
  request.progress(1);
  return profile;
}

absl::Status Store(const StoredProfile& stored) {
  ASSIGN_OR_RETURN(const std::string text, PrintProfile(stored.profile));
  // Extreme timings could give a profile that is then refused.
  RETURN_IF_ERROR(Within(ParseProfile(text).status(), "the timings cannot be fitted"));
  return WriteFiles({{stored.path, absl::Cord(text)}});
}

// This host, with the profile that a model's layers are to be added to. That is the one at `path`,
// or else this host's own.
absl::StatusOr<Device> DeviceToLearnOn(const std::string& path, const CalibrationRequest& request,
                                       const SessionOptions& session) {
  std::error_code ignored;
  const bool is_there = std::filesystem::exists(path, ignored);
  Notes misfits;
  ASSIGN_OR_RETURN(Device device, OpenDevice({is_there ? path : "cpu", /*threads_given=*/true,
                                              request.cache_folder},
                                             session, misfits));
  if (is_there && (!device.cpu || !device.profile_fits || !IsThisHost(*device.cpu)))
    return Invalid(Printable(path),
                   " was not measured on this CPU with these threads and kernels, so nothing can "
                   "be added to it; run `grapnel calibrate` again, or name a new file with -o");
  if (device.profile && device.profile_fits) return device;
  const Cpu cpu = HostCpu(session.threads, device.profile ? MeasureCoreRates() : device.cpu->rates);
  device = session.DeviceOn(cpu);
  device.cpu = cpu;
  device.profile = std::make_shared<Profile>(cpu, "", CpuKernelVersion());
  return device;
}

}  // namespace

absl::StatusOr<StoredProfile> CalibrateAndStore(const CalibrationRequest& request, Notes& notes) {
  StoredProfile stored;
  ASSIGN_OR_RETURN(stored.path, ProfileDestination(request));
  ASSIGN_OR_RETURN(stored.profile, request.timings.empty()
                                       ? CalibrateHost(request)
                                       : CalibrateCard(request.timings, request.cards, notes));
  stored.profile.credit = request.credit;
  RETURN_IF_ERROR(Store(stored));
  return stored;
}

absl::StatusOr<StoredProfile> CalibrateOnModel(Model model, const CalibrationRequest& request,
                                               ExecutionOptions execution, Notes& notes) {
  if (execution.session.backend != BackendKind::kCpu)
    return Invalid("only the CPU learns from a model");
  StoredProfile stored;
  ASSIGN_OR_RETURN(stored.path, ProfileDestination(request));
  ASSIGN_OR_RETURN(Device device, DeviceToLearnOn(stored.path, request, execution.session));
  execution.session.priced_as = device;
  ASSIGN_OR_RETURN(const RunnableModel runnable, PrepareModel(std::move(model), execution, notes));
  if (!runnable.session->is_static())
    return Invalid(
        "its sizes or its branches depend on data, so its layers cannot be priced one by one; fix "
        "them with --bind, or start after them with --feed");
  ASSIGN_OR_RETURN(const GraphCost before,
                   Estimator(device, Estimator::kLeaveUnpriced).Price(runnable.session->graph()));
  stored.profile = *device.profile;
  // Each factor is relative to the fits alone.
  const auto unlearned = std::make_shared<Profile>(stored.profile);
  unlearned->measurements.clear();
  device.profile = unlearned;
  ASSIGN_OR_RETURN(const ModelMeasurements measured,
                   MeasureModel(*runnable.session, runnable.feeds, device,
                                request.seconds.value_or(5), request.progress));
  stored.learned = {0, measured.run_us, before.time_us};
  for (const auto& [key, layers] : measured.layers) {
    for (const Measurement& layer : layers) AddMeasurement(layer, stored.profile.measurements[key]);
    stored.learned->layers += std::ssize(layers);
  }
  if (!request.credit.empty()) stored.profile.credit = request.credit;
  RETURN_IF_ERROR(Store(stored));
  return stored;
}

absl::StatusOr<std::vector<TimingRow>> ReadTimings(const std::string& path, bool measured) {
  constexpr size_t kMaxBytes = 32 << 20;
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(path));
  if (bytes.view.size() > kMaxBytes) return Invalid(Printable(path), ": it exceeds 32 MiB");
  return Within(ParseTimings(bytes.view, measured), Printable(path));
}

absl::StatusOr<Profile> CalibrateCard(const std::vector<std::string>& paths,
                                      const std::vector<std::string>& cards, Notes& notes) {
  std::vector<TimingRow> rows;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(std::vector<TimingRow> more, ReadTimings(path, /*measured=*/true));
    std::ranges::move(more, std::back_inserter(rows));
  }
  RETURN_IF_ERROR(Within(KeepChosenCards(cards, rows), Printable(absl::StrJoin(paths, ", "))));
  const std::string& name = rows[0].device;
  const Card* known = FindCard(name);
  Card card = known != nullptr ? *known : NearestCard(rows);
  if (known == nullptr) {
    notes.push_back(absl::StrCat("there is no data sheet for ", Quoted(name),
                                 ", so the fit starts from the ", card.model,
                                 "'s, and keeps its memory size"));
    card.model = name.empty() ? "unnamed card" : Printable(name);
  }
  return Profile{.hardware = card, .fits = FitCard(SamplesOn(card, rows), SharedFits())};
}

}  // namespace grapnel
