#include "base/status.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/progress.h"
#include "reports/timing.h"

namespace grapnel::cli {
namespace {

class BenchCommand : public ModelCommand {
 public:
  BenchCommand() : ModelCommand(ModelRequest::kValues) {}

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command = AddCommand(app, "bench", "Time a model",
                                   "grapnel bench model.pb --feed input=8x224x224x3 --profile");
    AddModel(command, arguments_);
    AddBackend(command, arguments_);
    AddRows(command, arguments_);
    command.add_flag("--profile", profiles_, "Time each node too");
    command.add_option("--seconds", request_.seconds, "How long to keep running")
        ->transform(InUnitsOf(1e6))
        ->check(CLI::Range(0.0, 3600.0))
        ->capture_default_str();
    command.add_option("--runs", request_.least_runs, "The least number of timed runs")
        ->check(CLI::Range(1, 1000000))
        ->capture_default_str();
    AddTraining(command, arguments_);
    AddMemoryToFit(command, arguments_);
    AddReport(command, arguments_);
    return command;
  }

 private:
  Printout RunOn(Model model, Notes& notes) override {
    BenchRequest request = request_;
    request.times_each_node = profiles_ || !arguments_.report.empty();
    const LoadedOutline before(model);
    ProgressBar bar;
    bar.Show("timing");
    ASSIGN_OR_RETURN(
        const TimedModel timed,
        BenchModel(std::move(model), request, arguments_.device, arguments_.execution, notes));
    if (!arguments_.report.empty())
      RETURN_IF_ERROR(
          WriteFiles({{arguments_.report, HtmlPage(TimingPage(before, timed, notes))}}));
    const Report report = TimingReport(timed, profiles_, arguments_.rows);
    return Print(report);
  }

  BenchRequest request_;
  bool profiles_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeBench() { return std::make_unique<BenchCommand>(); }

}  // namespace grapnel::cli
