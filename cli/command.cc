#include "cli/command.h"

#include <filesystem>

#include "base/status.h"
#include "base/text.h"

namespace grapnel::cli {

Command::Command() {
  arguments_.execution.session.threads = std::min(AvailableThreads(), kMaxThreads);
  const std::string& cache = arguments_.device.cache_folder = CacheFolder();
  if (!cache.empty()) arguments_.execution.session.autotune_cache = cache + "/autotune.pb";
}

void Command::CheckUsage(const CLI::App&) {
  if (arguments_.device.name != "cpu" || !arguments_.devices.empty()) return;
  if (const absl::Status status = CheckPrecision(arguments_.execution.session); !status.ok())
    throw CLI::ValidationError("--precision", std::string(status.message()));
}

FileRoles Command::Files() const {
  FileRoles roles;
  roles.Reads(FileRoles::kModel, arguments_.model);
  std::vector<std::string> devices = arguments_.devices;
  devices.push_back(arguments_.device.name);
  for (const std::string& device : devices) {
    if (std::error_code ignored; std::filesystem::is_regular_file(device, ignored))
      roles.Reads("--device", device);
  }
  roles.Reads("--prices", arguments_.training.prices_path);
  roles.Writes(FileRoles::kOutput, arguments_.output);
  roles.Writes("--report", arguments_.report);
  roles.Writes("--trace", arguments_.trace);
  if (arguments_.execution.session.backend == BackendKind::kCuda)
    roles.Writes("--autotune-cache", arguments_.execution.session.autotune_cache);
  return roles;
}

Printout ModelCommand::Run(Notes& notes) {
  ASSIGN_OR_RETURN(Model model, Load(arguments_, use_, Files(), notes));
  return Within(RunOn(std::move(model), notes), Printable(arguments_.model));
}

}  // namespace grapnel::cli
