#ifndef GRAPNEL_COSTS_FITTING_TIMING_TABLE_H_
#define GRAPNEL_COSTS_FITTING_TIMING_TABLE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "costs/demand.h"

// Single ops as the rows of a CSV file, in the columns that docs/calibration.md lists.

namespace grapnel {

struct TimingRow {
  int64_t line = 0;
  std::string device, op_name;
  std::string source;  // The benchmark that timed it, if the table names one.
  std::optional<Arithmetic> arithmetic;
  Op op;
  std::vector<Facts> in;
  std::vector<Type> out;
  uint64_t shape_group = 0;  // Equal for convolutions that differ only in batch and direction.
  double time_us = 0;
  CardSetting setting;

  Query query() const { return {op, in, out, arithmetic, {}, setting}; }
};

// Without `measured`, the column time_us is not read. An error names the row and the column.
absl::StatusOr<std::vector<TimingRow>> ParseTimings(std::string_view text, bool measured);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_FITTING_TIMING_TABLE_H_
