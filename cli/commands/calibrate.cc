#include "base/status.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/progress.h"
#include "reports/calibration.h"

namespace grapnel::cli {
namespace {

class CalibrateCommand : public Command {
 public:
  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command = AddCommand(app, "calibrate", "Measure this host, or fit a card's timings",
                                   "grapnel calibrate");
    AddJson(command, arguments_);
    CLI::Option* output =
        command
            .add_option("-o,--output", arguments_.output, "By default, where --device cpu finds it")
            ->type_name("PROFILE");
    CLI::Option* timings =
        command.add_option("--timings", request_.timings, "Fit these rows, and measure nothing")
            ->type_name("FILE.csv")
            ->needs(output);
    command.add_option("--card", request_.cards, "Keep the rows of this device")
        ->type_name("NAME")
        ->needs(timings);
    command.add_option("--credit", request_.credit, "Whose measurements these are");
    AddThreads(command, arguments_)->excludes(timings);
    command.add_option("--seconds", request_.seconds, "About how long to take")
        ->transform(InUnitsOf(1e6))
        ->check(CLI::Range(1.0, 170.0))
        ->capture_default_str()
        ->excludes(timings);
    return command;
  }

  Printout Run(Notes& notes) override {
    RETURN_IF_ERROR(Files().Check());
    ProgressBar bar;
    CalibrationRequest request = request_;
    request.output = arguments_.output;
    request.cache_folder = arguments_.device.cache_folder;
    request.threads = arguments_.execution.session.threads;
    request.progress = [&](double share) { bar.Show("calibrating", share); };
    ASSIGN_OR_RETURN(const StoredProfile stored, CalibrateAndStore(request, notes));
    const Report report = CalibrationReport(stored);
    return Print(report);
  }

 private:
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
