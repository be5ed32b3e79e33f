#include "costs/devices/cards.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "costs/profiles/built_in_profiles.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace grapnel {
namespace {

// An L40 is no L4, though an A100-SXM4 is an A100 SXM.
bool HasModelWord(std::string_view name, std::string_view word) {
  const size_t at = name.find(word), end = at + word.size();
  return at != std::string_view::npos &&
         !(end < name.size() && absl::ascii_isdigit(word.back()) && absl::ascii_isdigit(name[end]));
}

bool HaveOneChip(const Card& a, const Card& b) {
  // A GB200 is a B200 with a few more of its multiprocessors switched on.
  constexpr double kBlackwell = 10;
  return a.compute_capability == b.compute_capability &&
         (a.multiprocessors == b.multiprocessors || a.compute_capability == kBlackwell);
}

const Profile& SharedProfile() {
  static const auto* const shared =
      new Profile(ParseProfile(BuiltInProfiles().at("shared")).value());
  return *shared;
}

}  // namespace

const std::map<std::string, Card>& KnownCards() {
  static const auto* const cards = [] {
    auto* parsed = new std::map<std::string, Card>;
    for (const auto& [name, text] : BuiltInCards())
      parsed->emplace(name, std::get<Card>(ParseProfile(text).value().hardware));
    return parsed;
  }();
  return *cards;
}

const Card* FindCard(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  const Card* best = nullptr;
  for (const auto& [key, card] : KnownCards()) {
    const std::vector<std::string> words = absl::StrSplit(absl::AsciiStrToLower(card.model), ' ');
    if (std::ranges::all_of(words, [&](const auto& word) { return HasModelWord(lower, word); }) &&
        (best == nullptr || card.model.size() > best->model.size()))
      best = &card;
  }
  return best;
}

absl::StatusOr<Profile> BuiltInProfile(const std::string& name) {
  const Card& card = KnownCards().at(name);
  Profile profile{.hardware = card, .credit = SharedProfile().credit};
  for (const auto& [other, sheet] : KnownCards()) {
    const auto text = BuiltInProfiles().find(other);
    if (text == BuiltInProfiles().end() || !HaveOneChip(card, sheet)) continue;
    ASSIGN_OR_RETURN(Profile measured, ParseProfile(text->second));
    for (auto& [key, fit] : measured.fits) {
      fit.borrowed = other != name;
      if (!fit.borrowed || !profile.fits.contains(key)) profile.fits[key] = std::move(fit);
    }
  }
  return profile;
}

absl::Status CheckCardIsComplete(const Profile& profile, std::string_view text) {
  const Card* card = std::get_if<Card>(&profile.hardware);
  if (card == nullptr || card->compute_capability != 0) return absl::OkStatus();
  google::protobuf::Struct file;
  RETURN_IF_ERROR(google::protobuf::json::JsonStringToMessage(text, &file));
  const google::protobuf::Value& version = (*file.mutable_fields())["version"];
  if (version.number_value() != 1 && version.string_value() != "1")
    return Invalid(
        "field card.compute_capability is missing or 0; give NVIDIA's number, as in 8.6");
  return absl::OkStatus();
}

void FillInLinks(Profile& profile) {
  Card* card = std::get_if<Card>(&profile.hardware);
  if (card == nullptr || card->links != Links()) return;
  if (const Card* known = FindCard(card->model)) card->links = known->links;
}

const Profile::Fits& SharedFits() { return SharedProfile().fits; }

}  // namespace grapnel
