#include "base/status.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "reports/inspection.h"

namespace grapnel::cli {
namespace {

class InspectCommand : public ModelCommand {
 public:
  InspectCommand() : ModelCommand(ModelRequest::kShapes) {}

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command = AddCommand(app, "inspect", "Show a model's inputs, outputs and ops",
                                   "grapnel inspect saved_model/ --signature serving_default");
    AddModel(command, arguments_);
    command.add_flag("--nodes", lists_nodes_, "List every node");
    return command;
  }

 private:
  Printout RunOn(Model model, Notes&) override {
    ASSIGN_OR_RETURN(const Report report, Inspection(std::move(model), lists_nodes_));
    return Print(report);
  }

  bool lists_nodes_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeInspect() { return std::make_unique<InspectCommand>(); }

}  // namespace grapnel::cli
