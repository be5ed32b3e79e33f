#ifndef GRAPNEL_COSTS_DEVICES_CARDS_H_
#define GRAPNEL_COSTS_DEVICES_CARDS_H_

#include <map>
#include <string>
#include <string_view>

#include "costs/profiles/profile.h"

// The cards that are built in. Each is a data sheet in costs/cards, and some have measurements in
// costs/profiles.

namespace grapnel {

// By the name that --device takes, which is in lower case.
const std::map<std::string, Card>& KnownCards();

// By the name that a driver gives: the longest model whose every word it contains. Null if none.
const Card* FindCard(std::string_view name);

// Of a known card. Where it was not measured itself, it borrows from cards with the same chip.
absl::StatusOr<Profile> BuiltInProfile(const std::string& name);

// For a profile that a user supplies, and the text that it was parsed from. JSON takes a missing
// field for zero, which is no compute capability. Only version 1 had no such field.
absl::Status CheckCardIsComplete(const Profile& profile, std::string_view text);

// Files before version 3 have no links. One that describes a built-in card gets that card's.
void FillInLinks(Profile& profile);

// One fit to all the measured cards, which prices whatever a card's own fits do not.
const Profile::Fits& SharedFits();

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_DEVICES_CARDS_H_
