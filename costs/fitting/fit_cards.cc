// Fits the built-in profiles: fit_cards TIMINGS.csv CREDIT FOLDER
//
// The column `device` has the names of built-in cards. It writes shared.json, and a file for each.

#include <iostream>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/file.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/devices/cards.h"
#include "costs/fitting/card_fitting.h"

namespace grapnel {
namespace {

absl::Status Save(const Profile& profile, const std::string& folder, const std::string& name) {
  for (const auto& [key, fit] : profile.fits) {
    std::cout << absl::StrFormat(
        "%-15s %-12s %-16s %5d rows, held-out error %4.1f%%, level %.2f, harness %.1f us\n", name,
        NameOf(key.first), NameOf(key.second), fit.samples, 100 * fit.mean_error, fit.level,
        fit.harness_us);
  }
  ASSIGN_OR_RETURN(const std::string text, PrintProfile(profile));
  return WriteFiles({{absl::StrCat(folder, "/", name, ".json"), absl::Cord(text)}});
}

absl::Status FitAll(const std::string& path, const std::string& credit, const std::string& folder) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(path));
  ASSIGN_OR_RETURN(std::vector<TimingRow> rows, ParseTimings(bytes.view, /*measured=*/true));
  std::map<std::string, std::vector<TimingRow>> by_card;
  for (TimingRow& row : rows) {
    if (!KnownCards().contains(row.device))
      return Invalid("row ", row.line, ": there is no card ", Quoted(row.device));
    by_card[row.device].push_back(std::move(row));
  }
  std::vector<std::vector<Sample>> samples;
  samples.reserve(by_card.size());
  for (const auto& [name, own] : by_card) samples.push_back(SamplesOn(KnownCards().at(name), own));
  // A profile needs a card, though nothing reads this one's.
  const Profile shared{
      .hardware = KnownCards().at("h100"), .credit = credit, .fits = FitShared(samples)};
  RETURN_IF_ERROR(Save(shared, folder, "shared"));
  for (size_t i = 0; const auto& [name, own] : by_card) {
    RETURN_IF_ERROR(Save({.hardware = KnownCards().at(name),
                          .credit = credit,
                          .fits = FitCard(samples[i++], shared.fits)},
                         folder, name));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace grapnel

int main(int argc, char** argv) {
  const absl::Status status = argc == 4 ? grapnel::FitAll(argv[1], argv[2], argv[3])
                                        : grapnel::Invalid("give TIMINGS.csv CREDIT FOLDER");
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
