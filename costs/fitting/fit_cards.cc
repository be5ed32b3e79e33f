// Fits the built-in profiles: fit_cards TIMINGS.csv FOLDER
//
// The column `device` has the names of built-in cards. It writes shared.json, and a file for each.
// Where the folder has those already, they keep their fits of classes that the table lacks.

#include <filesystem>
#include <iostream>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/file.h"
#include "base/status.h"
#include "costs/devices/cards.h"
#include "costs/fitting/card_fitting.h"

namespace grapnel {
namespace {

constexpr const char* kCredit =
    "Baidu Research's DeepBench (Apache-2.0), the NeuSight authors (MIT), "
    "NVIDIA's AIConfigurator (Apache-2.0) and Microsoft's Vidur (MIT)";

absl::Status Save(Profile profile, const std::string& folder, const std::string& name) {
  for (const auto& [key, fit] : profile.fits) {
    std::cout << absl::StrFormat(
        "%-15s %-12s %-16s %5d rows, held-out error %4.1f%%, level %.2f, harness %.1f us\n", name,
        NameOf(key.first), NameOf(key.second), fit.samples, 100 * fit.mean_error, fit.level,
        fit.harness_us);
  }
  const std::string path = absl::StrCat(folder, "/", name, ".json");
  if (std::error_code ignored; std::filesystem::exists(path, ignored)) {
    ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(path));
    ASSIGN_OR_RETURN(Profile earlier, Within(ParseProfile(bytes.view), path));
    profile.fits.merge(earlier.fits);
  }
  ASSIGN_OR_RETURN(const std::string text, PrintProfile(profile));
  return WriteFiles({{path, absl::Cord(text)}});
}

absl::Status FitAll(const std::string& path, const std::string& folder) {
  ASSIGN_OR_RETURN(const auto by_card, ReadTimingsOfKnownCards(path));
  std::vector<std::vector<Sample>> samples;
  samples.reserve(by_card.size());
  for (const auto& [name, own] : by_card) samples.push_back(SamplesOn(KnownCards().at(name), own));
  // A profile needs a card, though nothing reads this one's.
  const Profile shared{
      .hardware = KnownCards().at("h100"), .credit = kCredit, .fits = FitShared(samples)};
  RETURN_IF_ERROR(Save(shared, folder, "shared"));
  for (size_t i = 0; const auto& [name, own] : by_card) {
    RETURN_IF_ERROR(Save({.hardware = KnownCards().at(name),
                          .credit = kCredit,
                          .fits = FitCard(samples[i++], shared.fits)},
                         folder, name));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace grapnel

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? grapnel::FitAll(argv[1], argv[2]) : grapnel::Invalid("give TIMINGS.csv FOLDER");
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
