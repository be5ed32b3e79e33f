#include "workflows/quantize.h"

#include <algorithm>
#include <filesystem>

#include "base/status.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "formats/files.h"
#include "reports/html.h"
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

}  // namespace

absl::StatusOr<std::string> Quantize(const Arguments& arguments, Model model, Notes& notes) {
  QuantizeOptions options = arguments.quantize;
  options.threads = arguments.execution.session.threads;
  options.measures_each_layer = arguments.explain || !arguments.report.empty();
  ASSIGN_OR_RETURN(options.device,
                   OpenDevice(arguments.device, arguments.execution.session, notes));
  const ModelFormat format = FormatFor(options.target);
  RETURN_IF_ERROR(CheckDestination(model.graph.source.format, format, arguments.output));
  // Sizes in two formats cannot be compared.
  if (format == model.format) options.file_bytes = BytesOfFiles(arguments.model, model);
  if (!arguments.data.empty()) {
    ASSIGN_OR_RETURN(options.data, ReadArraysFile(arguments.data));
  }

  std::optional<ProgressBar> bar(std::in_place);
  options.progress = [&](std::string_view stage, int64_t done, int64_t total) {
    bar->Show(stage, static_cast<double>(done) / static_cast<double>(total));
  };
  ASSIGN_OR_RETURN(QuantizedModel result, QuantizeModel(model.Clone(), options, notes));
  bar.reset();
  const Json json = QuantizationJson(result);
  if (!arguments.report.empty()) {
    ASSIGN_OR_RETURN(const absl::Cord page,
                     QuantizationHtml(model, result, options.device, arguments.execution, notes));
    RETURN_IF_ERROR(WriteFiles({{arguments.report, page}}));
  }
  // Writing the same model anew would add names and types to it.
  const bool is_unchanged = std::ranges::none_of(result.layers, &LayerChoice::is_quantized) &&
                            options.file_bytes && model.data_files.empty() &&
                            arguments.feeds.empty() && arguments.fetches.empty() &&
                            arguments.bindings.empty();
  if (is_unchanged) {
    ASSIGN_OR_RETURN(const SharedBytes file, MapFile(arguments.model));
    RETURN_IF_ERROR(WriteFiles({{arguments.output, file.ToCord()}}));
  } else {
    ASSIGN_OR_RETURN(const WrittenModel written,
                     WriteModel(result.graph, format, arguments.output));
    std::ranges::copy(written.notes, std::back_inserter(notes));
  }
  return arguments.json ? Dump(json)
                        : QuantizationText(result, arguments.output, arguments.explain);
}

}  // namespace grapnel::cli
