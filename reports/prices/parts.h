#ifndef GRAPNEL_REPORTS_PRICES_PARTS_H_
#define GRAPNEL_REPORTS_PRICES_PARTS_H_

#include <string>
#include <vector>

#include "reports/format.h"

// A time or a memory as parts that add up to it. One list gives the JSON, the table and the page.

namespace grapnel {

template <typename Number>
struct NamedPart {
  std::string key, label;
  Number amount;
};

template <typename Number>
Json PartsJson(const std::vector<NamedPart<Number>>& parts) {
  Json json = Json::object();
  for (const auto& [key, label, amount] : parts) json[key] = amount;
  return json;
}

// For a page. This and the table leave out the parts that are zero.
template <typename Number>
Json LabelledParts(const std::vector<NamedPart<Number>>& parts) {
  Json json = Json::array();
  for (const auto& [key, label, amount] : parts) {
    if (amount > 0) json.push_back({{"label", label}, {"amount", amount}});
  }
  return json;
}

// It ends with the sum, which is labelled `whole`.
template <typename Number>
std::string PartsTable(const std::vector<NamedPart<Number>>& parts, std::string (*format)(Number),
                       const std::string& title, const std::string& whole) {
  Number sum = 0;
  for (const auto& part : parts) sum += part.amount;
  std::vector<std::vector<std::string>> rows = {{title, "share", "part"}};
  for (const auto& [key, label, amount] : parts) {
    if (amount > 0)
      rows.push_back({format(amount), Percent(static_cast<double>(amount) / sum), label});
  }
  rows.push_back({format(sum), "", whole});
  return Table("rrl", rows);
}

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_PARTS_H_
