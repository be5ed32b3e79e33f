#ifndef GRAPNEL_REPORTS_FORMAT_H_
#define GRAPNEL_REPORTS_FORMAT_H_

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
// Unknown sizes and ranks are null.
Json Describe(std::string_view name, const Type& type);

// A long name loses its middle, since its ends tell the layer and the op.
std::string Shortened(const std::string& name);
std::string Microseconds(double us);
std::string Interval(double low_us, double high_us);
std::string Percent(double fraction);
std::string Bytes(int64_t bytes);
std::string Count(int64_t count);  // As in "3.86 G".

// `alignment` has an l or an r for each column. Cells are made printable.
std::string Table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_FORMAT_H_
