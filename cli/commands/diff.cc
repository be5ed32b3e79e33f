#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/progress.h"
#include "reports/diff/forms.h"
#include "reports/page/html.h"

namespace grapnel::cli {
namespace {

// A bare 5 could mean 5% or 500%, so a number without a sign of percent must be below 1.
absl::StatusOr<double> ParseSlowdown(const std::string& text) {
  std::string_view number = absl::StripAsciiWhitespace(text);
  const bool is_percent = absl::ConsumeSuffix(&number, "%");
  double share = 0;
  if (!absl::SimpleAtod(number, &share) || (!is_percent && share >= 1))
    return Invalid(Quoted(text), " is neither a percentage such as 5% nor a share such as 0.05");
  if (is_percent) share /= 100;
  RETURN_IF_ERROR(CheckMaxSlowdown(share));
  return share;
}

class DiffCommand : public Command {
 public:
  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command =
        AddCommand(app, "diff", "Show what changed in time, memory and work between two models",
                   "grapnel diff old.onnx new.onnx --max-slowdown 5% --report diff.html");
    AddModel(command, arguments_);
    command
        .add_option("CHANGED", changed_, "The model to compare with it. All flags hold for both")
        ->required();
    command
        .add_option_function<std::string>(
            "--max-slowdown",
            [this](const std::string& text) { max_slowdown_ = *ParseSlowdown(text); },
            "Exit with 1 if the changed model is slower by more than this")
        ->check([](const std::string& text) {
          return std::string(ParseSlowdown(text).status().message());
        })
        ->type_name("5%");
    AddPricedDevice(command, arguments_);
    AddExecution(command, arguments_);
    AddRuntime(command, arguments_);
    arguments_.rows = 10;
    AddRows(command, arguments_);
    AddTraining(command, arguments_);
    AddManyCards(command, arguments_);
    AddReport(command, arguments_);
    AddTrips(command, arguments_);
    return command;
  }

  Printout Run(Notes& notes) override {
    ASSIGN_OR_RETURN(const Device device,
                     OpenDevice(arguments_.device, arguments_.execution.session, notes));
    ProgressBar bar;
    bar.Show("pricing");
    ASSIGN_OR_RETURN(const ComparedModel before, LoadAndPrice(arguments_.model, device, notes));
    ASSIGN_OR_RETURN(const ComparedModel after, LoadAndPrice(changed_, device, notes));
    const ModelDifference difference = DifferenceOf(before, after, max_slowdown_, notes);
    if (!arguments_.report.empty())
      RETURN_IF_ERROR(WriteFiles({{arguments_.report, DifferenceHtml(difference, notes)}}));
    failed_check_ = difference.failure;
    return arguments_.json ? Dump(DifferenceJson(difference))
                           : DifferenceText(difference, arguments_.rows);
  }

 private:
  absl::StatusOr<ComparedModel> LoadAndPrice(const std::string& path, const Device& device,
                                             Notes& notes) const {
    Arguments own = arguments_;
    own.model = path;
    Notes loading;
    ASSIGN_OR_RETURN(Model model, Load(own, ModelRequest::kStep, Files(), loading));
    for (const std::string& note : loading)
      notes.push_back(absl::StrCat(Printable(path), ": ", note));
    return PriceToCompare(path, std::move(model), device, arguments_.execution, notes);
  }

  FileRoles Files() const override {
    FileRoles roles = Command::Files();
    roles.Reads("the changed model", changed_);
    return roles;
  }

  std::string changed_;
  std::optional<double> max_slowdown_;
};

}  // namespace

std::unique_ptr<Command> MakeDiff() { return std::make_unique<DiffCommand>(); }

}  // namespace grapnel::cli
