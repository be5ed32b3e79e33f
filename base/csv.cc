#include "base/csv.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "boost/tokenizer.hpp"
#include "utf8_validity.h"

namespace grapnel {

namespace {

char SeparatorOf(std::string_view header) {
  return std::ranges::max({',', ';', '\t'}, {},
                          [&](char c) { return std::ranges::count(header, c); });
}

// Spreadsheets separate with semicolons where their language has a decimal comma. There a point
// groups thousands, so "1.234" in a file that also has "0,5" cannot be taken as written.
absl::Status UseDecimalPoints(Csv& csv) {
  bool has_commas = false;
  absl::Status ambiguous;
  for (Csv::Row& row : csv.rows) {
    for (std::string& cell : row.cells) {
      const std::string pointed = absl::StrReplaceAll(cell, {{",", "."}});
      if (double number = 0; !absl::SimpleAtod(pointed, &number)) continue;
      if (absl::StrContains(cell, '.'))
        ambiguous.Update(Invalid("row ", row.line, ": ", Quoted(cell),
                                 " has a point, and other numbers a decimal comma; save it "
                                 "without separators of thousands"));
      has_commas |= pointed != std::exchange(cell, pointed);
    }
  }
  return has_commas ? ambiguous : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Csv> ParseCsv(std::string_view text) {
  if (!utf8_range::IsStructurallyValid(text))
    return Invalid("it is not UTF-8 text; save it as CSV UTF-8");
  const std::string lines =
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}});
  using Commas = boost::escaped_list_separator<char>;
  char separator = ',';
  Csv csv;
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(lines, '\n')) {
    Csv::Row row{++number};
    if (std::ranges::count(line, '"') % 2 != 0)
      return Invalid("row ", number, ": a quote is not closed on its line");
    if (csv.header.empty()) separator = SeparatorOf(line);
    const Commas commas("", std::string(1, separator), "\"");
    for (const std::string& cell :
         boost::tokenizer<Commas, const char*>(line.begin(), line.end(), commas))
      row.cells.emplace_back(absl::StripAsciiWhitespace(cell));
    if (std::ranges::all_of(row.cells, &std::string::empty)) continue;
    if (csv.header.empty()) {
      if (row.cells.size() == 1)
        return Invalid("row ", number, ": the header has one column; separate them with commas");
      for (const std::string& cell : row.cells) csv.header.push_back(absl::AsciiStrToLower(cell));
      continue;
    }
    if (row.cells.size() != csv.header.size())
      return Invalid("row ", number, " has ", row.cells.size(), " cells, and the header ",
                     csv.header.size());
    csv.rows.push_back(std::move(row));
  }
  if (csv.rows.empty()) return Invalid("it has no rows below a header");
  if (separator == ';') RETURN_IF_ERROR(UseDecimalPoints(csv));
  return csv;
}

}  // namespace grapnel
