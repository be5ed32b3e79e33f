#include "reports/calibration.h"

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/text.h"

namespace grapnel {

Report CalibrationReport(const StoredProfile& stored) {
  if (const auto& learned = stored.learned) {
    return {{{"path", stored.path},
             {"layers", learned->layers},
             {"measured_us", learned->measured_us},
             {"priced_us", learned->priced_us}},
            absl::StrCat("measured ", Microseconds(learned->measured_us), ", which was priced at ",
                         Microseconds(learned->priced_us), "\nadded ", learned->layers,
                         " distinct layers to ", Printable(stored.path), "\n")};
  }
  const Profile& profile = stored.profile;
  const bool was_measured = std::holds_alternative<Cpu>(profile.hardware);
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
  return {
      {{"path", stored.path},
       {"repeatability", was_measured ? Json(profile.repeatability) : Json()},
       {"fits", std::move(fits)}},
      absl::StrCat(Table("rrrll", rows), "\n",
                   was_measured ? absl::StrCat("two halves of the measurements differ by ",
                                               Percent(profile.repeatability), " in the median\n")
                                : "",
                   "wrote ", Printable(stored.path), "\n")};
}

}  // namespace grapnel
