#include "base/status.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "reports/prices/comparison.h"

namespace grapnel::cli {
namespace {

class CompareCommand : public ModelCommand {
 public:
  CompareCommand() : ModelCommand(ModelRequest::kStep) {}

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command = AddCommand(
        app, "compare", "Price a model on many cards, precisions and batches",
        "grapnel compare model.onnx --batches 1,32 --max-latency 20ms --prices cards.csv");
    AddModel(command, arguments_);
    AddDevices(command, arguments_,
               "Once for each; by default those in --prices, or else every built-in card");
    const auto& names = AllNames<Precision>();
    command
        .add_option_function<std::vector<std::string>>(
            "--precision",
            [this](const auto& chosen) {
              for (const std::string& name : chosen)
                precisions_.push_back(*EnumNamed<Precision>(name));
            },
            "Once for each; by default fp32 and fp16")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->transform(
            CLI::IsMember(std::vector<std::string>(names.begin(), names.end()), CLI::ignore_case))
        ->type_name(absl::StrJoin(names, "|"));
    AddThreadsAndPasses(command, arguments_);
    AddRuntimeAndBatches(command, arguments_, "The batch sizes to price",
                         "The most that a run may take");
    AddMemoryBudget(command, arguments_, "The most memory that a run may use");
    AddPrices(command, prices_, "to name the cheapest run");
    AddTraining(command, arguments_);
    AddManyCards(command, arguments_);
    return command;
  }

 private:
  Printout RunOn(Model model, Notes& notes) override {
    ASSIGN_OR_RETURN(
        const Comparison comparison,
        CompareDevices(model,
                       {arguments_.devices, precisions_, arguments_.batches,
                        arguments_.budget.value_or(Budget()), prices_, arguments_.device},
                       arguments_.execution, notes));
    return arguments_.json ? Dump(ComparisonJson(comparison)) : ComparisonText(comparison);
  }

  std::vector<Precision> precisions_;
  std::string prices_;
};

}  // namespace

std::unique_ptr<Command> MakeCompare() { return std::make_unique<CompareCommand>(); }

}  // namespace grapnel::cli
