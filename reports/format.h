#ifndef GRAPNEL_REPORTS_FORMAT_H_
#define GRAPNEL_REPORTS_FORMAT_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/types/shape.h"
#include "nlohmann/json.hpp"

namespace grapnel {

using Json = nlohmann::ordered_json;

// A result for programs and for people.
struct Report {
  Json json;
  std::string text;
};

std::string Dump(const Json& object);
template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}
// Unknown sizes and ranks are null.
Json Describe(std::string_view name, const Type& type);

std::string Microseconds(double us);
std::string Interval(double low_us, double high_us);
std::string Percent(double fraction);
std::string Bytes(int64_t bytes);
std::string Count(int64_t count);  // As in "3.86 G".
// With three digits or more, and never an exponent, as in "0.0186" or "1,250,000".
std::string Amount(double amount);
// As in "1 GPU" and "8 GPUs".
std::string Counted(int64_t count, std::string_view one, std::string_view several);

// `alignment` has an l or an r for each column. Cells are made printable.
std::string Table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_FORMAT_H_
