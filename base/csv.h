#ifndef GRAPNEL_BASE_CSV_H_
#define GRAPNEL_BASE_CSV_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace grapnel {

struct Csv {
  struct Row {
    int64_t line;  // From 1, as a spreadsheet numbers it.
    std::vector<std::string> cells;
  };
  std::vector<std::string> header;  // In lower case.
  std::vector<Row> rows;            // Without the blank ones. Each is as long as the header.
};

// UTF-8 with one record to a line, and commas, semicolons or tabs as its header has them. Cells are
// trimmed. Beside semicolons, a number's decimal comma becomes a point.
absl::StatusOr<Csv> ParseCsv(std::string_view text);

}  // namespace grapnel

#endif  // GRAPNEL_BASE_CSV_H_
