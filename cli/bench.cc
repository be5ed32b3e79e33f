#include "base/status.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "reports/timing.h"

namespace grapnel::cli {

absl::StatusOr<std::string> Bench(const Arguments& arguments, Model model, Notes& notes) {
  BenchRequest request = arguments.bench;
  request.times_each_node = arguments.profile || !arguments.report.empty();
  const LoadedOutline before(model);
  ProgressBar bar;
  bar.Show("timing");
  ASSIGN_OR_RETURN(const TimedModel timed, BenchModel(std::move(model), request, arguments.device,
                                                      arguments.execution, notes));
  if (!arguments.report.empty())
    RETURN_IF_ERROR(WriteFiles({{arguments.report, HtmlPage(TimingPage(before, timed, notes))}}));
  const Report report = TimingReport(timed, arguments.profile, arguments.rows);
  return arguments.json ? Dump(report.json) : report.text;
}

}  // namespace grapnel::cli
