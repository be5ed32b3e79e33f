#include "base/suggestions.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"

namespace grapnel {
namespace {

// Levenshtein's, whatever the case. It stops early with some number above `most`.
size_t EditDistance(std::string_view a, std::string_view b, size_t most) {
  if (std::max(a.size(), b.size()) - std::min(a.size(), b.size()) > most) return most + 1;
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const bool differs = absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]);
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + differs}));
    }
    if (std::ranges::min(row) > most) return most + 1;
  }
  return row.back();
}

}  // namespace

std::string DidYouMean(std::string_view name, const std::vector<std::string>& known) {
  constexpr size_t kLongestName = 256, kMostListed = 3;
  if (name.empty() || name.size() > kLongestName) return "";
  const size_t most = std::clamp<size_t>(name.size() / 2, 1, 3);
  std::vector<std::pair<size_t, std::string_view>> near;
  for (const std::string& candidate : known) {
    // People also leave out the scopes before a name, or a suffix after it.
    const size_t distance = std::min(EditDistance(name, candidate, most), most + 1);
    if (distance <= most || (name.size() > 2 && absl::StrContainsIgnoreCase(candidate, name)))
      near.emplace_back(distance, candidate);
  }
  std::ranges::sort(near);
  near.erase(std::ranges::unique(near).begin(), near.end());
  std::vector<std::string> listed;
  for (const auto& [distance, candidate] : near) {
    if (distance == near[0].first && listed.size() < kMostListed)
      listed.push_back(Quoted(candidate));
  }
  return listed.empty() ? "" : absl::StrCat("; did you mean ", absl::StrJoin(listed, " or "), "?");
}

std::string ShellWord(std::string_view word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-./:=,+@%", c);
  };
  if (std::ranges::all_of(word, is_plain)) return std::string(word);
  // Only this kind of quoting can spell a control character in printable ones.
  if (std::ranges::any_of(word, absl::ascii_iscntrl)) return "$" + Quoted(word);
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

}  // namespace grapnel
