#include "base/status.h"
#include "cli/commands.h"
#include "cli/file_roles.h"
#include "cli/progress.h"
#include "reports/calibration.h"

namespace grapnel::cli {

absl::StatusOr<std::string> Calibrate(const Arguments& arguments, Notes& notes) {
  RETURN_IF_ERROR(FileRoles(arguments).Check());
  ProgressBar bar;
  CalibrationRequest request = arguments.calibration;
  request.output = arguments.output;
  request.cache_folder = arguments.device.cache_folder;
  request.threads = arguments.execution.session.threads;
  request.progress = [&](double share) { bar.Show("calibrating", share); };
  ASSIGN_OR_RETURN(const StoredProfile stored, CalibrateAndStore(request, notes));
  const Report report = CalibrationReport(stored);
  return arguments.json ? Dump(report.json) : report.text;
}

}  // namespace grapnel::cli
