#include "workflows/calibrate.h"

#include <unistd.h>

#include <filesystem>
#include <iostream>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/file_roles.h"
#include "cli/progress.h"
#include "reports/format.h"

namespace grapnel::cli {
namespace {

absl::StatusOr<Profile> MeasureWithProgressBar(const Arguments& arguments) {
  ProgressBar bar;
  return CalibrateHost(arguments.execution.session.threads, arguments.calibration_seconds,
                       [&](double share) { bar.Show("calibrating", share); });
}

// Checked first, so that minutes of measuring are not lost.
absl::StatusOr<std::string> Destination(const Arguments& arguments) {
  std::filesystem::path path = arguments.output;
  std::error_code error;
  if (path.empty()) {
    if (arguments.device.cache_folder.empty())
      return Invalid("there is no home folder; name a file with -o");
    std::filesystem::create_directories(arguments.device.cache_folder, error);
    path = HostProfilePath(arguments.device.cache_folder, arguments.execution.session.threads);
  }
  if (std::filesystem::is_directory(path, error))
    return Invalid(Printable(path.string()), ": is a folder");
  if (access(std::filesystem::absolute(path, error).parent_path().c_str(), W_OK) != 0)
    return absl::ErrnoToStatus(errno, Printable(path.string()));
  return path.string();
}

}  // namespace

absl::StatusOr<std::string> Calibrate(const Arguments& arguments, Notes& notes) {
  RETURN_IF_ERROR(FileRoles(arguments).Check());
  ASSIGN_OR_RETURN(const std::string path, Destination(arguments));
  const bool measures = arguments.timings.empty();
  ASSIGN_OR_RETURN(Profile profile, measures
                                        ? MeasureWithProgressBar(arguments)
                                        : CalibrateCard(arguments.timings, arguments.cards, notes));
  profile.credit = arguments.credit;
  ASSIGN_OR_RETURN(const std::string text, PrintProfile(profile));
  // Extreme timings could give a profile that is then refused.
  RETURN_IF_ERROR(Within(ParseProfile(text).status(), "the timings cannot be fitted"));
  RETURN_IF_ERROR(WriteFiles({{path, absl::Cord(text)}}));

  Json fits = Json::array();
  std::vector<std::vector<std::string>> rows = {
      {"samples", "held-out error", "90% interval", "arithmetic", "kernels"}};
  for (const auto& [key, fit] : profile.fits) {
    fits.push_back({{"kernels", NameOf(key.first)},
                    {"arithmetic", NameOf(key.second)},
                    {"samples", fit.samples},
                    {"mean_error", fit.mean_error},
                    {"low", fit.low},
                    {"high", fit.high}});
    rows.push_back({absl::StrCat(fit.samples), Percent(fit.mean_error),
                    absl::StrFormat("%.2f to %.2f", fit.low, fit.high),
                    std::string(NameOf(key.second)), std::string(NameOf(key.first))});
  }
  if (arguments.json)
    return Dump({{"path", path},
                 {"repeatability", measures ? Json(profile.repeatability) : Json()},
                 {"fits", std::move(fits)}});
  return absl::StrCat(Table("rrrll", rows), "\n",
                      measures ? absl::StrCat("two halves of the measurements differ by ",
                                              Percent(profile.repeatability), " in the median\n")
                               : "",
                      "wrote ", Printable(path), "\n");
}

}  // namespace grapnel::cli
