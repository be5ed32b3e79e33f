#include <malloc.h>

#include <csignal>
#include <iostream>
#include <map>

#include "CLI/CLI.hpp"
#include "absl/log/globals.h"
#include "cli/commands/commands.h"
#include "cli/help_format.h"
#include "grapnel/c_api.h"

namespace grapnel::cli {
namespace {

constexpr int kBadInput = 1;
constexpr int kBadUsage = 2;

int RunAndPrint(Command& command) {
  Notes notes;
  const Printout printout = command.Run(notes);
  for (const std::string& note : notes) std::cerr << "note: " << note << "\n";
  std::string error(printout.status().message());
  if (printout.ok())
    error = std::cout << *printout << std::flush ? command.failed_check()
                                                 : "cannot write to standard output";
  if (printout.ok() && error.empty()) return 0;
  std::cerr << "error: " << error << "\n";
  return kBadInput;
}

int Main(int argc, char** argv) {
  std::map<const CLI::App*, std::unique_ptr<Command>> commands;
  CLI::App app("Prices, optimizes and runs neural-network graphs.", "grapnel");
  app.formatter(std::make_shared<HelpFormat>());
  app.require_subcommand(1);
  app.footer("Examples:");
  for (const auto make :
       {MakeInspect, MakeCost, MakeDiff, MakeCompare, MakeCapacity, MakePlace, MakeCalibrate,
        MakeOptimize, MakeQuantize, MakeRun, MakeBench, MakeQuery}) {
    std::unique_ptr<Command> command = make();
    const CLI::App& flags = command->Declare(app);
    commands[&flags] = std::move(command);
  }
  app.set_version_flag("--version", "grapnel " GRAPNEL_VERSION);
  if (argc == 1) {
    std::cout << app.help();
    return kBadUsage;
  }
  const CLI::App* chosen = nullptr;
  try {
    app.parse(argc, argv);
    chosen = app.get_subcommands().front();
    commands.at(chosen)->CheckUsage(*chosen);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  return RunAndPrint(*commands.at(chosen));
}

}  // namespace
}  // namespace grapnel::cli

int main(int argc, char** argv) {
  // Protobuf logs what our own errors already say.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  // Merging glibc's bins of small blocks takes a tenth of the time on large graphs.
  mallopt(M_MXFAST, 0);
  // Past a file size limit, a write should fail and be cleaned up.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return grapnel::cli::Main(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "error: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
  }
  return grapnel::cli::kBadInput;
}
