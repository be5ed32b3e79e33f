#include "reports/format.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/text.h"

namespace grapnel {
namespace {

std::string Scaled(double value, double step, const std::vector<std::string_view>& units) {
  size_t unit = 0;
  for (; value >= step && unit + 1 < units.size(); ++unit) value /= step;
  const int decimals = value >= 100 || (unit == 0 && value == std::floor(value)) ? 0
                       : value >= 10                                             ? 1
                                                                                 : 2;
  return absl::StrFormat("%.*f%s", decimals, value, units[unit]);
}

}  // namespace

std::string Dump(const Json& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json Describe(std::string_view name, const Type& type) {
  Json sizes = type.shape.ranked() ? Json::array() : Json();
  for (Dim dim : type.shape.dims()) sizes.push_back(dim.known() ? Json(dim.value()) : Json());
  return {{"name", name}, {"dtype", NameOf(type.dtype)}, {"shape", sizes}};
}

std::string Microseconds(double us) { return Scaled(us, 1000, {" us", " ms", " s"}); }

std::string Interval(double low_us, double high_us) {
  if (std::isinf(high_us)) return absl::StrCat(Microseconds(low_us), " or more");
  return absl::StrCat(Microseconds(low_us), " to ", Microseconds(high_us));
}

std::string Percent(double fraction) { return absl::StrFormat("%.1f%%", 100 * fraction); }

std::string Bytes(int64_t bytes) {
  return Scaled(static_cast<double>(bytes), 1024, {" B", " KiB", " MiB", " GiB", " TiB"});
}

std::string Count(int64_t count) {
  return Scaled(static_cast<double>(count), 1000, {"", " k", " M", " G", " T", " P"});
}

std::string Amount(double amount) {
  if (!std::isnormal(amount)) return absl::StrCat(amount);
  const int decimals = std::max(2 - static_cast<int>(std::floor(std::log10(std::abs(amount)))), 0);
  std::string text = absl::StrFormat("%.*f", decimals, amount);
  for (auto at = std::ssize(text) - 3; decimals == 0 && at > (amount < 0 ? 1 : 0); at -= 3)
    text.insert(at, ",");
  return text;
}

std::string Counted(int64_t count, std::string_view one, std::string_view several) {
  return absl::StrCat(count, " ", count == 1 ? one : several);
}

std::string Table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
  constexpr size_t kMaxPadding = 60;  // One very long name should not widen every row.
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::clamp(Printable(row[i]).size(), widths[i], kMaxPadding);
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const auto width = static_cast<int>(widths[i]);
      absl::StrAppendFormat(&text, "%*s  ", alignment[i] == 'l' ? -width : width,
                            Printable(row[i]));
    }
    absl::StripTrailingAsciiWhitespace(&text);
    text += '\n';
  }
  return text;
}

}  // namespace grapnel
