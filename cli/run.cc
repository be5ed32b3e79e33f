#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands.h"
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

}  // namespace

absl::StatusOr<std::string> Run(const Arguments& arguments, Model model, Notes& notes) {
  RETURN_IF_ERROR(CheckLossIsChosen(model.graph.NodesOf<op::Input>(), model.shapes));
  const std::map<std::string, std::string> files = FetchFiles(arguments, model.graph);
  ExecutionOptions execution = arguments.execution;
  Notes about_prices;
  RETURN_IF_ERROR(UseCalibration(arguments.device, execution.session, about_prices));
  ASSIGN_OR_RETURN(const RunnableModel runnable, PrepareModel(std::move(model), execution, notes));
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
  return arguments.json ? Dump({{"outputs", outputs}}) : Table("lll", rows);
}

}  // namespace grapnel::cli
