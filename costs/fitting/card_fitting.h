#ifndef GRAPNEL_COSTS_FITTING_CARD_FITTING_H_
#define GRAPNEL_COSTS_FITTING_CARD_FITTING_H_

#include <map>
#include <string>
#include <vector>

#include "costs/fitting/fitting.h"
#include "costs/fitting/timing_table.h"

// A row's time has three causes: the kernel, which is much the same on every card; the card; and
// the benchmark's harness. These fit the first two apart, and leave out the third.

namespace grapnel {

// A table whose column `device` has the names of built-in cards, by that name.
absl::StatusOr<std::map<std::string, std::vector<TimingRow>>> ReadTimingsOfKnownCards(
    const std::string& path);

// Rows that name their source lose its overhead.
std::vector<Sample> SamplesOn(const Card& card, const std::vector<TimingRow>& rows);

// One smooth fit for each class, to the samples of several cards. Each card has the same say, and
// the errors are those on cards that were left out.
Profile::Fits FitShared(const std::vector<std::vector<Sample>>& cards);

// One card's fits, which keep to the shared ones wherever its samples say nothing.
Profile::Fits FitCard(const std::vector<Sample>& samples, const Profile::Fits& shared);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_FITTING_CARD_FITTING_H_
