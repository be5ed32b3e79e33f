#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "formats/files.h"
#include "reports/format.h"
#include "workflows/training.h"

namespace grapnel::cli {
namespace {

std::string Preview(const Tensor& tensor) {
  constexpr int64_t kShown = 6;
  const int64_t count = std::min(tensor.elements(), kShown);
  const SharedBytes head{tensor.bytes().view.substr(0, count * SizeOf(tensor.dtype()))};
  std::string text;
  for (double value : Tensor::Share(tensor.dtype(), {count}, head)->ToReals())
    absl::StrAppendFormat(&text, "%.7g ", value);
  return count < tensor.elements() ? text + "..." : text;
}

class RunCommand : public ModelCommand {
 public:
  RunCommand() : ModelCommand(ModelRequest::kValues) {}

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command =
        AddCommand(app, "run", "Compute a model's outputs",
                   "grapnel run model.pb --feed input=image.npy --fetch output=result.npy");
    AddModel(command, arguments_);
    AddBackend(command, arguments_);
    AddTraining(command, arguments_);
    AddMemoryToFit(command, arguments_);
    return command;
  }

 private:
  Printout RunOn(Model model, Notes& notes) override {
    RETURN_IF_ERROR(CheckLossIsChosen(model.graph.NodesOf<op::Input>(), model.shapes));
    const std::map<std::string, std::string> files = FetchFiles(arguments_, model.graph);
    ExecutionOptions execution = arguments_.execution;
    Notes about_prices;
    RETURN_IF_ERROR(UseCalibration(arguments_.device, execution.session, about_prices));
    ASSIGN_OR_RETURN(const RunnableModel runnable,
                     PrepareModel(std::move(model), execution, notes));
    ASSIGN_OR_RETURN(const TensorMap results, runnable.session->Run(runnable.feeds));
    std::map<std::string, Tensor> by_path;
    for (const auto& [path, tensor] : files) {
      if (!results.contains(tensor)) return Invalid(Quoted(tensor), " has no value to save");
      by_path[path] = results.at(tensor);
    }
    RETURN_IF_ERROR(WriteTensorFiles(by_path));

    Json outputs = Json::array();
    std::vector<std::vector<std::string>> rows;
    for (const auto& [name, tensor] : results) {
      outputs.push_back(Describe(name, tensor.type()));
      rows.push_back({name, tensor.type().ToString(), Preview(tensor)});
    }
    return arguments_.json ? Dump({{"outputs", outputs}}) : Table("lll", rows);
  }
};

}  // namespace

std::unique_ptr<Command> MakeRun() { return std::make_unique<RunCommand>(); }

}  // namespace grapnel::cli
