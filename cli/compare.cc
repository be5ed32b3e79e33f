#include "base/status.h"
#include "cli/commands.h"
#include "reports/comparison.h"

namespace grapnel::cli {

// NOLINTNEXTLINE(performance-unnecessary-value-param): every command takes its model so.
absl::StatusOr<std::string> Compare(const Arguments& arguments, Model model, Notes& notes) {
  ASSIGN_OR_RETURN(
      const Comparison comparison,
      CompareDevices(model,
                     {arguments.devices, arguments.precisions, arguments.batches,
                      arguments.budget.value_or(Budget()), arguments.prices, arguments.device},
                     arguments.execution, notes));
  return arguments.json ? Dump(ComparisonJson(comparison)) : ComparisonText(comparison);
}

}  // namespace grapnel::cli
