// Scores the smooth fits that price language models: left_out TIMINGS.csv [FOLDER]
//
// Each row is priced twice. With its card left out, the price has only that card's data sheet and
// a fit to the other cards. With its shape left out, it also has the card's rows of other shapes.
// The folder gets each row's prices, and for each card a profile that saw none of its rows.

#include <cmath>
#include <iostream>
#include <map>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/file.h"
#include "base/status.h"
#include "costs/devices/cards.h"
#include "costs/fitting/card_fitting.h"
#include "costs/fitting/statistics.h"
#include "costs/gpu/card_fits.h"

namespace grapnel {
namespace {

struct LeftOutPrices {
  double without_card_us = 0, without_shape_us = 0;
};

// In the order of the samples.
std::vector<LeftOutPrices> PriceLeftOut(const std::vector<Sample>& samples,
                                        const Profile::Fits& of_other_cards) {
  constexpr uint64_t kFolds = 5;
  std::vector<LeftOutPrices> prices(samples.size());
  for (const auto& [key, members] : ByClass(samples)) {
    const Fit& shared = NearestSharedFit(of_other_cards, key);
    std::map<uint64_t, uint64_t> fold_of;
    for (const Sample* sample : members)
      fold_of.try_emplace(sample->group, fold_of.size() % kFolds);
    for (uint64_t fold = 0; fold < kFolds; ++fold) {
      Samples kept, held;
      for (const Sample* sample : members)
        (fold_of[sample->group] == fold ? held : kept).push_back(sample);
      Fit own = shared;
      FitCoefficients(kept, own);
      for (const Sample* sample : held) {
        prices[sample - samples.data()] = {
            FastestAlgorithm(shared, sample->demand).total_us() + sample->harness_us,
            FastestAlgorithm(own, sample->demand).total_us() + sample->harness_us};
      }
    }
  }
  return prices;
}

std::string KernelOf(const TimingRow& row, KernelClass kind) {
  if (kind == KernelClass::kCollective)
    return row.setting.in_server ? "server's all_reduce" : row.op_name;
  if (!row.setting.weights) return std::string(NameOf(kind));
  return absl::StrCat(NameOf(kind), " ", NameOf(*row.setting.weights));
}

struct Errors {
  std::vector<double> without_shape, without_card;
};

std::string MeanAndMedian(const std::vector<double>& errors) {
  double mean = 0;
  for (const double error : errors) mean += error / static_cast<double>(errors.size());
  return absl::StrFormat("%5.1f%% (%4.1f%%)", 100 * mean, 100 * Quantile(errors, 0.5));
}

// It has a fit for every arithmetic, so that no price falls back on the built-in shared one.
absl::StatusOr<std::string> ProfileWithout(const Card& card, const Profile::Fits& of_other_cards) {
  using enum Arithmetic;
  Profile profile{.hardware = card};
  for (const auto& [key, fit] : of_other_cards) {
    for (const Arithmetic arithmetic : {kBf16, kFp16, kInt8, kFp8, kFp4})
      profile.fits[{key.first, arithmetic}] = fit;
  }
  return PrintProfile(profile);
}

absl::Status Score(const std::string& path, const std::string& folder) {
  ASSIGN_OR_RETURN(const auto by_card, ReadTimingsOfKnownCards(path));
  std::vector<std::vector<Sample>> samples;
  samples.reserve(by_card.size());
  for (const auto& [name, rows] : by_card)
    samples.push_back(SamplesOn(KnownCards().at(name), rows));
  std::map<std::pair<std::string, std::string>, Errors> errors;  // By kernel and card.
  std::string predictions = "line,without_shape_us,without_card_us\n";
  const auto save = [&](const std::string& file, const std::string& text) {
    return folder.empty() ? absl::OkStatus()
                          : WriteFiles({{folder + "/" + file, absl::Cord(text)}});
  };
  for (size_t card = 0; const auto& [name, rows] : by_card) {
    const std::vector<Sample> own = std::exchange(samples[card], {});
    const Profile::Fits of_other_cards = FitShared(samples);
    const std::vector<LeftOutPrices> prices = PriceLeftOut(own, of_other_cards);
    samples[card++] = own;
    ASSIGN_OR_RETURN(const std::string profile,
                     ProfileWithout(KnownCards().at(name), of_other_cards));
    RETURN_IF_ERROR(save(name + ".json", profile));
    for (size_t i = 0; i < rows.size(); ++i) {
      const auto [without_card_us, without_shape_us] = prices[i];
      absl::StrAppend(&predictions, rows[i].line, ",", without_shape_us, ",", without_card_us,
                      "\n");
      for (const std::string& cards : {name, std::string("(all)")}) {
        Errors& found = errors[{KernelOf(rows[i], own[i].demand.kind), cards}];
        found.without_shape.push_back(std::abs(without_shape_us / rows[i].time_us - 1));
        found.without_card.push_back(std::abs(without_card_us / rows[i].time_us - 1));
      }
    }
  }
  std::cout << "Mean (median) error                 rows  shape left out   card left out\n";
  for (const auto& [key, found] : errors) {
    std::cout << absl::StrFormat("%-22s %-10s %6d  %s  %s\n", key.first, key.second,
                                 found.without_card.size(), MeanAndMedian(found.without_shape),
                                 MeanAndMedian(found.without_card));
  }
  return save("predictions.csv", predictions);
}

}  // namespace
}  // namespace grapnel

int main(int argc, char** argv) {
  const absl::Status status = argc == 2 || argc == 3
                                  ? grapnel::Score(argv[1], argc == 3 ? argv[2] : "")
                                  : grapnel::Invalid("give TIMINGS.csv [FOLDER]");
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
