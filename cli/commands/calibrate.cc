#include "base/status.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/progress.h"
#include "reports/calibration.h"

namespace grapnel::cli {
namespace {

class CalibrateCommand : public ModelCommand {
 public:
  CalibrateCommand() : ModelCommand(ModelRequest::kValues) {}

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command = AddCommand(app, "calibrate", "Measure this host, or fit a card's timings",
                                   "grapnel calibrate\n"
                                   "grapnel calibrate model.onnx --dim batch=8");
    AddModel(command, arguments_);
    CLI::Option* model = command.get_option("MODEL")->required(false)->description(
        "Measure only this model's layers, and add them to the profile");
    AddExecution(command, arguments_);
    AddTraining(command, arguments_);
    for (CLI::Option* option : command.get_options()) {
      if (option->nonpositional() && option->get_name() != "--json" &&
          option->get_name() != "--threads" && option != command.get_help_ptr())
        option->needs(model);
    }
    CLI::Option* output =
        command
            .add_option("-o,--output", arguments_.output, "By default, where --device cpu finds it")
            ->type_name("PROFILE");
    CLI::Option* timings =
        command.add_option("--timings", request_.timings, "Fit these rows, and measure nothing")
            ->type_name("FILE.csv")
            ->needs(output)
            ->excludes(model)
            ->excludes("--threads");
    command.add_option("--card", request_.cards, "Keep the rows of this device")
        ->type_name("NAME")
        ->needs(timings);
    command.add_option("--credit", request_.credit, "Whose measurements these are");
    command
        .add_option("--seconds", request_.seconds,
                    "About how long to take: by default 160, or 5 with a model")
        ->transform(InUnitsOf(1e6))
        ->check(CLI::Range(1.0, kLongestCalibration))
        ->excludes(timings);
    return command;
  }

  Printout Run(Notes& notes) override {
    if (!arguments_.model.empty()) return ModelCommand::Run(notes);
    RETURN_IF_ERROR(Files().Check());
    ProgressBar bar;
    ASSIGN_OR_RETURN(const StoredProfile stored, CalibrateAndStore(Request(bar), notes));
    return Print(CalibrationReport(stored));
  }

 private:
  Printout RunOn(Model model, Notes& notes) override {
    ProgressBar bar;
    ASSIGN_OR_RETURN(const StoredProfile stored,
                     CalibrateOnModel(std::move(model), Request(bar), arguments_.execution, notes));
    return Print(CalibrationReport(stored));
  }

  CalibrationRequest Request(ProgressBar& bar) const {
    CalibrationRequest request = request_;
    request.output = arguments_.output;
    request.cache_folder = arguments_.device.cache_folder;
    request.threads = arguments_.execution.session.threads;
    request.progress = [&bar](double share) { bar.Show("calibrating", share); };
    return request;
  }

  FileRoles Files() const override {
    FileRoles roles = Command::Files();
    for (const std::string& path : request_.timings) roles.Reads("--timings", path);
    return roles;
  }

  CalibrationRequest request_;
};

}  // namespace

std::unique_ptr<Command> MakeCalibrate() { return std::make_unique<CalibrateCommand>(); }

}  // namespace grapnel::cli
