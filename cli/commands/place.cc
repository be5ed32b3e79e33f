#include "base/status.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "reports/prices/placement.h"
#include "reports/prices/trace.h"

namespace grapnel::cli {
namespace {

class PlaceCommand : public ModelCommand {
 public:
  PlaceCommand() : ModelCommand(ModelRequest::kStep) {}

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command =
        AddCommand(app, "place", "Share a model between devices",
                   "grapnel place model.pb --device cpu --device a100 --max-memory 8GiB");
    AddModel(command, arguments_);
    AddDevices(command, arguments_,
               "Once for each: " + DeviceNames() + ". Inputs and outputs are on the first")
        ->required();
    AddExecution(command, arguments_);
    command
        .add_option("--link-gbps", link_.gigabytes_per_second, "The link's gigabytes per second")
        ->check(CLI::Range(1e-6, 1e6).description(""))
        ->capture_default_str();
    command.add_option("--link-us", link_.latency_us, "Its latency in microseconds")
        ->transform(InUnitsOf(1))
        ->check(CLI::Range(0.0, 1e9).description(""))
        ->capture_default_str();
    AddMemoryBudget(command, arguments_, "The most to use of each device");
    AddTrace(command, arguments_);
    AddTraining(command, arguments_);
    AddTrips(command, arguments_);
    return command;
  }

 private:
  Printout RunOn(Model model, Notes& notes) override {
    ASSIGN_OR_RETURN(
        const std::vector<Device> devices,
        OpenDevices(arguments_.devices, arguments_.device, arguments_.execution.session,
                    arguments_.budget.value_or(Budget()).bytes, notes));
    ASSIGN_OR_RETURN(const PlacedModel placed,
                     PlaceModel(std::move(model), devices, link_, arguments_.execution, notes));
    if (!arguments_.trace.empty())
      RETURN_IF_ERROR(WriteFiles(
          {{arguments_.trace, absl::Cord(Trace(placed.placement, arguments_.devices))}}));
    return arguments_.json ? Dump(PlacementJson(placed, arguments_.devices))
                           : PlacementText(placed, arguments_.devices);
  }

  Link link_;
};

}  // namespace

std::unique_ptr<Command> MakePlace() { return std::make_unique<PlaceCommand>(); }

}  // namespace grapnel::cli
