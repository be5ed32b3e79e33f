#include "base/status.h"
#include "cli/commands.h"
#include "reports/inspection.h"

namespace grapnel::cli {

absl::StatusOr<std::string> Inspect(const Arguments& arguments, Model model, Notes&) {
  ASSIGN_OR_RETURN(const Report report, Inspection(std::move(model), arguments.list_nodes));
  return arguments.json ? Dump(report.json) : report.text;
}

}  // namespace grapnel::cli
