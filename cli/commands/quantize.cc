#include "workflows/rewriting/quantize.h"

#include <algorithm>
#include <filesystem>

#include "base/status.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/progress.h"
#include "formats/files.h"
#include "reports/page/html.h"
#include "reports/quantization.h"

namespace grapnel::cli {
namespace {

// Empty if the model is a folder.
std::optional<int64_t> BytesOfFiles(const std::string& path, const Model& model) {
  std::error_code error;
  int64_t bytes = static_cast<int64_t>(std::filesystem::file_size(path, error));
  for (size_t i = 0; i < model.data_files.size() && !error; ++i)
    bytes += static_cast<int64_t>(std::filesystem::file_size(model.data_files[i], error));
  return error ? std::nullopt : std::optional(bytes);
}

class QuantizeCommand : public ModelCommand {
 public:
  QuantizeCommand() : ModelCommand(ModelRequest::kValues) {}

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command =
        AddCommand(app, "quantize", "Store and compute layers in fewer bits, where that pays",
                   "grapnel quantize model.onnx -o int8.onnx --data samples.npz --explain\n"
                   "grapnel quantize decoder.onnx -o int4.onnx --weights int4");
    AddModel(command, arguments_);
    command.add_option("-o,--output", arguments_.output, "The file to write")
        ->type_name("FILE")
        ->required();
    CLI::Option* data =
        command
            .add_option("--data", data_,
                        "An array for each input, with samples along its first axis")
            ->type_name("FILE.npz");
    command
        .add_option_function<std::string>(
            "--weights",
            [this](const std::string& name) {
              options_.weights.dtype = name == "int4" ? DType::kI4 : DType::kI8;
            },
            "By channel or by block. Without --data, only they are quantized")
        ->transform(CLI::IsMember({"int8", "int4"}, CLI::ignore_case))
        ->type_name("int8|int4");
    command
        .add_option("--block", options_.weights.block,
                    "How many weights share a scale, where they are in blocks")
        ->capture_default_str();
    command.add_flag("!--float-activations", options_.quantizes_activations,
                     "Quantize only the weights, and use the data to measure");
    command.add_flag("--full-range", options_.uses_full_range,
                     "Use weights of up to 127, which saturate in other runtimes without VNNI");
    command
        .add_option(
            "--max-error", options_.max_error,
            "The error to allow, as a share of each part's standard deviation (by default 0.1)")
        ->needs(data);
    AddChoice(command, "--target", options_.target, "Standard ONNX, or a Grapnel model");
    AddPricedDevice(command, arguments_);
    AddThreads(command, arguments_);
    command.add_flag("--explain", explains_, "List each layer's saving and error");
    AddReport(command, arguments_);
    return command;
  }

  void CheckUsage(const CLI::App& command) override {
    if (command.count("--data") + command.count("--weights") == 0)
      throw CLI::RequiredError("--data FILE.npz, or --weights for the weights alone,");
    Command::CheckUsage(command);
  }

 private:
  Printout RunOn(Model model, Notes& notes) override {
    QuantizeOptions options = options_;
    options.threads = arguments_.execution.session.threads;
    options.measures_each_layer = explains_ || !arguments_.report.empty();
    ASSIGN_OR_RETURN(options.device,
                     OpenDevice(arguments_.device, arguments_.execution.session, notes));
    const ModelFormat format = FormatFor(options.target);
    RETURN_IF_ERROR(CheckDestination(model.graph.source.format, format, arguments_.output));
    // Sizes in two formats cannot be compared.
    if (format == model.format) options.file_bytes = BytesOfFiles(arguments_.model, model);
    if (!data_.empty()) {
      ASSIGN_OR_RETURN(options.data, ReadArraysFile(data_));
    }

    std::optional<ProgressBar> bar(std::in_place);
    options.progress = [&](std::string_view stage, int64_t done, int64_t total) {
      bar->Show(stage, static_cast<double>(done) / static_cast<double>(total));
    };
    ASSIGN_OR_RETURN(QuantizedModel result, QuantizeModel(model.Clone(), options, notes));
    bar.reset();
    const Json json = QuantizationJson(result);
    if (!arguments_.report.empty()) {
      ASSIGN_OR_RETURN(const absl::Cord page, QuantizationHtml(model, result, options.device,
                                                               arguments_.execution, notes));
      RETURN_IF_ERROR(WriteFiles({{arguments_.report, page}}));
    }
    // Writing the same model anew would add names and types to it.
    const bool is_unchanged = std::ranges::none_of(result.layers, &LayerChoice::is_quantized) &&
                              options.file_bytes && model.data_files.empty() &&
                              arguments_.feeds.empty() && arguments_.fetches.empty() &&
                              arguments_.bindings.empty();
    if (is_unchanged) {
      ASSIGN_OR_RETURN(const SharedBytes file, MapFile(arguments_.model));
      RETURN_IF_ERROR(WriteFiles({{arguments_.output, file.ToCord()}}));
    } else {
      ASSIGN_OR_RETURN(const WrittenModel written,
                       WriteModel(result.graph, format, arguments_.output));
      std::ranges::copy(written.notes, std::back_inserter(notes));
    }
    return arguments_.json ? Dump(json) : QuantizationText(result, arguments_.output, explains_);
  }

  FileRoles Files() const override {
    FileRoles roles = Command::Files();
    roles.Reads("--data", data_);
    return roles;
  }

  QuantizeOptions options_;
  std::string data_;
  bool explains_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeQuantize() { return std::make_unique<QuantizeCommand>(); }

}  // namespace grapnel::cli
