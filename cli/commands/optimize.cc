#include <algorithm>
#include <iomanip>
#include <iostream>

#include "base/status.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/progress.h"
#include "formats/files.h"
#include "reports/format.h"
#include "reports/optimization.h"
#include "reports/page/html.h"

namespace grapnel::cli {
namespace {

void ListPasses() {
  for (const Pass& pass : OptionalPasses())
    std::cout << std::left << std::setw(23) << pass.name << pass.description << "\n";
  throw CLI::Success();
}

class OptimizeCommand : public ModelCommand {
 public:
  OptimizeCommand() : ModelCommand(ModelRequest::kValues) {}

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command =
        AddCommand(app, "optimize", "Rewrite a model, check the result, and save it",
                   "grapnel optimize model.onnx -o faster.onnx --explain\n"
                   "grapnel optimize model.pb -o frozen.pb --bind training=false");
    AddModel(command, arguments_);
    command
        .add_option("-o,--output", arguments_.output, "The file to write, or a SavedModel's folder")
        ->type_name("PATH")
        ->required();
    AddChoice(command, "--target", options_.pipeline.target,
              "The input's format with standard ops, or a Grapnel model of fused ones");
    AddPricedDevice(command, arguments_);
    AddThreadsAndPasses(command, arguments_);
    command.add_flag("--explain", explains_, "List each decision and refusal");
    CLI::Option* no_verify = command.add_flag("!--no-verify", options_.verify,
                                              "Do not run the result against the original");
    command
        .add_flag("--require-verify", options_.require_verify,
                  "Fail unless every op was checked, at the sizes given")
        ->excludes(no_verify);
    command
        .add_option("--tolerance", options_.tolerance,
                    "The difference to allow, as a share of each element's magnitude")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    command.add_flag("--fix-shapes", options_.fix_shapes,
                     "Pin the sizes that --feed and --dim give");
    command.add_option("--opset", options_.opset, "Raise an ONNX model to this opset")
        ->type_name("N");
    command.add_flag_callback("--list-passes", ListPasses, "List the passes and exit")
        ->trigger_on_parse();
    AddTraining(command, arguments_);
    AddMemoryToFit(command, arguments_);
    AddReport(command, arguments_);
    AddTrips(command, arguments_);
    return command;
  }

  void CheckUsage(const CLI::App& command) override {
    // No standard format can hold a step or a schedule.
    if (command.count("--target") == 0 && (arguments_.trains || arguments_.max_bytes))
      options_.pipeline.target = Target::kCpu;
    Command::CheckUsage(command);
  }

 private:
  Printout RunOn(Model model, Notes& notes) override {
    OptimizeOptions options = options_;
    RETURN_IF_ERROR(ChooseDevice(arguments_.device, arguments_.execution, options, notes));
    const ModelFormat format = FormatFor(options.pipeline.target);
    RETURN_IF_ERROR(CheckDestination(model.graph.source.format, format, arguments_.output));
    const LoadedOutline before(model);
    ProgressBar bar;
    options.progress = [&](std::string_view stage) { bar.Show(stage); };
    ASSIGN_OR_RETURN(const OptimizedModel result, OptimizeModel(std::move(model), options, notes));
    // The report comes first, so that a bad path for it leaves the model as it was.
    if (!arguments_.report.empty()) {
      ASSIGN_OR_RETURN(const WrittenModel rehearsed, RehearseWriting(result.graph, format));
      const Page page = OptimizationPage(before, result, rehearsed.nodes, notes);
      RETURN_IF_ERROR(WriteFiles({{arguments_.report, HtmlPage(page)}}));
    }
    bar.Show("writing");
    ASSIGN_OR_RETURN(const WrittenModel written,
                     WriteModel(result.graph, format, arguments_.output));
    std::ranges::copy(written.notes, std::back_inserter(notes));
    if (arguments_.json) return Dump(OptimizationJson(result, written));
    return (explains_ ? Explain(result) : "") +
           OptimizationText(result, written, arguments_.output);
  }

  OptimizeOptions options_;
  bool explains_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeOptimize() { return std::make_unique<OptimizeCommand>(); }

}  // namespace grapnel::cli
