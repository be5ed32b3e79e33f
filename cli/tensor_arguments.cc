#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "formats/files.h"
#include "graph/editing/interface.h"
#include "workflows/layouts.h"

// --feed, --fetch, --bind and --dim, which all take NAME=SOMETHING.

namespace grapnel::cli {
namespace {

// A tensor's name and a file's path may both hold "=", so the name is the longest start that the
// graph knows. If it knows none, the first "=" divides them, and the error will name that start.
std::pair<std::string, std::string> Split(const std::string& argument, Graph& graph) {
  if (argument.find('=') == std::string::npos || FindTensor(graph, argument).ok())
    return {argument, ""};
  for (size_t at = argument.size(); at-- > 0;) {
    if (argument[at] == '=' && FindTensor(graph, argument.substr(0, at)).ok())
      return {argument.substr(0, at), argument.substr(at + 1)};
  }
  return absl::StrSplit(argument, absl::MaxSplits('=', 1));
}

std::string AfterLastEquals(const std::string& argument) {
  const size_t at = argument.rfind('=');
  return at == std::string::npos ? "" : argument.substr(at + 1);
}

bool IsFile(const std::string& text) { return text.ends_with(".npy"); }

std::optional<Shape> ParseShape(const std::string& text) {
  if (text == "scalar") return Shape::Scalar();
  Ints sizes;
  // People also type a shape as Python prints it.
  const std::string bare =
      absl::StrReplaceAll(text, {{",)", ""}, {"(", ""}, {")", ""}, {"[", ""}, {"]", ""}});
  for (std::string_view word : absl::StrSplit(bare, absl::ByAnyChar("xX,"))) {
    if (!absl::SimpleAtoi(word, &sizes.emplace_back()) || sizes.back() < 0) return std::nullopt;
  }
  return sizes;
}

std::optional<double> ParseNumber(const std::string& text) {
  double number = 0;
  bool flag = false;
  if (absl::SimpleAtod(text, &number)) return number;
  return absl::SimpleAtob(text, &flag) ? std::optional<double>(flag) : std::nullopt;
}

std::optional<std::pair<std::string, int64_t>> ParseDim(const std::string& argument) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(argument, absl::MaxSplits('=', 1));
  int64_t size = 0;
  if (parts.first.empty() || !absl::SimpleAtoi(parts.second, &size) || size < 0)
    return std::nullopt;
  return std::pair(parts.first, size);
}

std::string NoFeed(const std::string& argument) {
  return absl::StrCat(Quoted(argument), " is neither NAME=FILE.npy nor NAME=1x224x224x3");
}

std::string NoBinding(const std::string& argument) {
  return absl::StrCat(Quoted(argument),
                      " is not NAME=VALUE, with a number, true, false or a .npy file");
}

absl::Status AddTensors(const Arguments& arguments, Graph& graph, ModelRequest& request,
                        FileRoles& roles) {
  for (const std::string& argument : arguments.feeds) {
    const auto [name, value] = Split(argument, graph);
    auto& given = request.feeds.emplace_back(name, std::monostate()).second;
    if (IsFile(value)) {
      roles.Reads("a file of --feed", value);
      ASSIGN_OR_RETURN(given, ReadTensorFile(value));
    } else if (!value.empty()) {
      if (!ParseShape(value)) return Invalid(NoFeed(argument));
      given = *ParseShape(value);
    }
  }
  for (const std::string& argument : arguments.bindings) {
    const auto [name, value] = Split(argument, graph);
    if (!IsFile(value) && !ParseNumber(value)) return Invalid(NoBinding(argument));
    auto& given = request.bindings.emplace_back(name, ParseNumber(value).value_or(0)).second;
    if (IsFile(value)) {
      roles.Reads("a file of --bind", value);
      ASSIGN_OR_RETURN(given, ReadTensorFile(value));
    }
  }
  for (std::string& fetch : request.fetches) {
    const auto [name, path] = Split(fetch, graph);
    roles.Writes("--fetch " + Printable(name), path);
    fetch = name;
  }
  return absl::OkStatus();
}

}  // namespace

std::string CheckFeed(const std::string& argument) {
  const std::string value = AfterLastEquals(argument);
  // A last "=" with nothing after it ends a name that holds one itself.
  const bool is_name = value.empty() && std::ranges::count(argument, '=') != 1;
  return is_name || IsFile(value) || ParseShape(value) ? "" : NoFeed(argument);
}

std::string CheckDim(const std::string& argument) {
  return ParseDim(argument) ? "" : Quoted(argument) + " is not NAME=SIZE, as in batch=8";
}

std::string CheckBinding(const std::string& argument) {
  const std::string value = AfterLastEquals(argument);
  return IsFile(value) || ParseNumber(value) ? "" : NoBinding(argument);
}

absl::StatusOr<Model> Load(const Arguments& arguments, ModelRequest::Use use, FileRoles roles,
                           Notes& notes) {
  NamedSizeMap dims;
  for (const std::string& argument : arguments.dims) {
    const auto [name, size] = ParseDim(argument).value();
    if (dims.try_emplace(name, size).first->second != size)
      return Invalid("--dim gives ", Quoted(name), " two sizes");
  }
  const auto complete = [&](Graph& graph, ModelRequest& request) {
    return AddTensors(arguments, graph, request, roles);
  };
  const ModelRequest request{.path = arguments.model,
                             .fetches = arguments.fetches,
                             .signature = arguments.signature,
                             .tags = arguments.tags,
                             .dims = dims,
                             .trips = arguments.trips,
                             .use = use,
                             .complete = complete};
  TrainingRequest training = arguments.training;
  training.options.weight_decay = arguments.weight_decay.value_or(training.options.weight_decay);
  ASSIGN_OR_RETURN(Model model, arguments.trains ? LoadTrainingStep(request, training, notes)
                                                 : LoadModel(request, notes));
  if (!arguments.trains && !training.parallel.parallel.empty())
    RETURN_IF_ERROR(SetLayout(model, training.parallel.parallel));
  model.graph.source.storage.fp8_cache |= arguments.has_fp8_cache;
  model.max_bytes = arguments.max_bytes;
  if (!arguments.report.empty()) model.page_title = arguments.model;
  for (const std::string& path : model.data_files) roles.Reads("the model's weights", path);
  RETURN_IF_ERROR(roles.Check());
  return model;
}

std::map<std::string, std::string> FetchFiles(const Arguments& arguments, Graph& graph) {
  std::map<std::string, std::string> tensors;
  for (const std::string& argument : arguments.fetches) {
    const auto [name, path] = Split(argument, graph);
    if (!path.empty()) tensors[path] = CanonicalName(graph, name);
  }
  return tensors;
}

}  // namespace grapnel::cli
