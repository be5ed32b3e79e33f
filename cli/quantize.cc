#include "workflows/quantize.h"

#include "base/status.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "formats/files.h"
#include "reports/html.h"
#include "reports/quantization.h"

namespace grapnel::cli {

absl::StatusOr<std::string> Quantize(const Arguments& arguments, Model model, Notes& notes) {
  QuantizeOptions options = arguments.quantize;
  options.threads = arguments.execution.session.threads;
  options.measures_each_layer = arguments.explain || !arguments.report.empty();
  ASSIGN_OR_RETURN(options.device,
                   OpenDevice(arguments.device, arguments.execution.session, notes));
  const ModelFormat format = FormatFor(options.target);
  RETURN_IF_ERROR(CheckDestination(model.graph.source.format, format, arguments.output));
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
  ASSIGN_OR_RETURN(const WrittenModel written, WriteModel(result.graph, format, arguments.output));
  std::ranges::copy(written.notes, std::back_inserter(notes));
  return arguments.json ? Dump(json)
                        : QuantizationText(result, arguments.output, arguments.explain);
}

}  // namespace grapnel::cli
