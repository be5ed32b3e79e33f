#include <algorithm>

#include "base/status.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "formats/files.h"
#include "reports/format.h"
#include "reports/html.h"
#include "reports/optimization.h"

namespace grapnel::cli {

absl::StatusOr<std::string> Optimize(const Arguments& arguments, Model model, Notes& notes) {
  OptimizeOptions options = arguments.optimize;
  RETURN_IF_ERROR(ChooseDevice(arguments.device, arguments.execution, options, notes));
  const ModelFormat format = FormatFor(options.pipeline.target);
  RETURN_IF_ERROR(CheckDestination(model.graph.source.format, format, arguments.output));
  const LoadedOutline before(model);
  ProgressBar bar;
  options.progress = [&](std::string_view stage) { bar.Show(stage); };
  ASSIGN_OR_RETURN(const OptimizedModel result, OptimizeModel(std::move(model), options, notes));
  // The report comes first, so that a bad path for it leaves the model as it was.
  if (!arguments.report.empty()) {
    ASSIGN_OR_RETURN(const WrittenModel rehearsed, RehearseWriting(result.graph, format));
    const Page page = OptimizationPage(before, result, rehearsed.nodes, notes);
    RETURN_IF_ERROR(WriteFiles({{arguments.report, HtmlPage(page)}}));
  }
  bar.Show("writing");
  ASSIGN_OR_RETURN(const WrittenModel written, WriteModel(result.graph, format, arguments.output));
  std::ranges::copy(written.notes, std::back_inserter(notes));
  if (arguments.json) return Dump(OptimizationJson(result, written));
  return (arguments.explain ? Explain(result) : "") +
         OptimizationText(result, written, arguments.output);
}

}  // namespace grapnel::cli
