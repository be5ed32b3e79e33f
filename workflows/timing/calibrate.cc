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

}  // namespace

absl::StatusOr<Profile> CalibrateHost(int threads, double seconds,
                                      const std::function<void(double)>& progress) {
  constexpr double kMeasuringShare = 0.95;
  ASSIGN_OR_RETURN(const HostMeasurements measured,
                   MeasureHost(threads, seconds * kMeasuringShare,
                               [&](double share) { progress(share * kMeasuringShare); }));
  Profile profile{HostCpu(threads), "", kCpuKernelVersion, measured.repeatability,
                  FitSamples(measured.samples)};
  progress(1);
  return profile;
}

absl::StatusOr<StoredProfile> CalibrateAndStore(const CalibrationRequest& request, Notes& notes) {
  ASSIGN_OR_RETURN(const std::string path, ProfileDestination(request));
  ASSIGN_OR_RETURN(Profile profile,
                   request.timings.empty()
                       ? CalibrateHost(request.threads, request.seconds, request.progress)
                       : CalibrateCard(request.timings, request.cards, notes));
  profile.credit = request.credit;
  ASSIGN_OR_RETURN(const std::string text, PrintProfile(profile));
  // Extreme timings could give a profile that is then refused.
  RETURN_IF_ERROR(Within(ParseProfile(text).status(), "the timings cannot be fitted"));
  RETURN_IF_ERROR(WriteFiles({{path, absl::Cord(text)}}));
  return StoredProfile{path, std::move(profile)};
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
