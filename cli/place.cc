#include "base/status.h"
#include "cli/commands.h"
#include "reports/placement.h"
#include "reports/trace.h"

namespace grapnel::cli {

absl::StatusOr<std::string> Place(const Arguments& arguments, Model model, Notes& notes) {
  ASSIGN_OR_RETURN(const std::vector<Device> devices,
                   OpenDevices(arguments.devices, arguments.device, arguments.execution.session,
                               arguments.budget.value_or(Budget()).bytes, notes));
  ASSIGN_OR_RETURN(const PlacedModel placed, PlaceModel(std::move(model), devices, arguments.link,
                                                        arguments.execution, notes));
  if (!arguments.trace.empty())
    RETURN_IF_ERROR(
        WriteFiles({{arguments.trace, absl::Cord(Trace(placed.placement, arguments.devices))}}));
  return arguments.json ? Dump(PlacementJson(placed, arguments.devices))
                        : PlacementText(placed, arguments.devices);
}

}  // namespace grapnel::cli
