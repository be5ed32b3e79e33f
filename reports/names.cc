#include "reports/names.h"

#include <algorithm>
#include <numeric>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace grapnel {
namespace {

constexpr size_t kLongestName = 56;
constexpr std::string_view kEllipsis = "...";
using PathParts = std::vector<std::string_view>;

// Each part starts with its slash or its dot. A number stays with the word before it, as in
// "layer.3".
PathParts PartsOfPath(std::string_view name) {
  PathParts parts;
  size_t start = 0;
  for (size_t at = 1; at <= name.size(); ++at) {
    const bool ends =
        at == name.size() || name[at] == '/' ||
        (name[at] == '.' && at + 1 < name.size() && !absl::ascii_isdigit(name[at + 1]));
    if (ends) parts.push_back(name.substr(start, at - start)), start = at;
  }
  return parts;
}

std::string JoinKeptParts(const PathParts& parts, const std::vector<bool>& is_dropped) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    const bool follows_gap = i > 0 && is_dropped[i - 1];
    if (!is_dropped[i]) {
      text += parts[i].substr(follows_gap && parts[i][0] == '.' ? 1 : 0);
    } else if (!follows_gap) {
      absl::StrAppend(&text, i > 0 && parts[i][0] == '/' ? "/" : "", kEllipsis);
    }
  }
  return text;
}

// A layer's number goes last, even though many names share it.
bool IsNumberedPart(std::string_view part) {
  const size_t last = part.find_last_not_of("0123456789");
  return last != std::string_view::npos && last + 1 < part.size() && part[last] == '.';
}

}  // namespace

std::string Shortened(const std::string& name) {
  constexpr size_t kHead = 18, kTail = kLongestName - kHead - kEllipsis.size();
  if (name.size() <= kLongestName) return name;
  const auto letter_start = [&](size_t at) {
    while (at > 0 && (name[at] & 0xC0) == 0x80) --at;  // UTF-8 marks the later bytes of a letter.
    return at;
  };
  return absl::StrCat(name.substr(0, letter_start(kHead)), kEllipsis,
                      name.substr(letter_start(name.size() - kTail)));
}

std::vector<std::string> ShortenedApart(const std::vector<std::string>& names) {
  constexpr size_t kMostParts = 64;  // Dropping them one by one takes quadratic time.
  absl::flat_hash_map<std::string_view, int> counts;
  for (const std::string& name : names) {
    for (const std::string_view part : PartsOfPath(name)) ++counts[part];
  }
  std::vector<std::string> shortened = names;
  for (size_t n = 0; n < names.size(); ++n) {
    if (names[n].size() <= kLongestName) continue;
    const PathParts parts = PartsOfPath(names[n]);
    std::vector<size_t> order(parts.size() <= kMostParts ? parts.size() : 0);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) {
      return std::pair(IsNumberedPart(parts[i]), -counts[parts[i]]);
    });
    std::vector<bool> is_dropped(parts.size());
    for (size_t i = 0; i + 1 < order.size() && shortened[n].size() > kLongestName; ++i) {
      is_dropped[order[i]] = true;
      shortened[n] = JoinKeptParts(parts, is_dropped);
    }
    shortened[n] = Shortened(shortened[n]);
  }
  return shortened;
}

void ShortenColumn(std::vector<std::vector<std::string>>& rows, size_t column) {
  std::vector<std::string> names;
  for (size_t row = 1; row < rows.size(); ++row) names.push_back(rows[row][column]);
  names = ShortenedApart(names);
  for (size_t row = 1; row < rows.size(); ++row) rows[row][column] = names[row - 1];
}

}  // namespace grapnel
