#ifndef GRAPNEL_CLI_COMMAND_H_
#define GRAPNEL_CLI_COMMAND_H_

#include <string>

#include "CLI/CLI.hpp"
#include "cli/arguments.h"
#include "reports/format.h"

namespace grapnel::cli {

// What a command prints on standard output.
using Printout = absl::StatusOr<std::string>;

// One of `grapnel`'s commands. Its flags write into it, so it must outlive the parser.
class Command {
 public:
  Command();
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  virtual ~Command() = default;

  // Adds the command and its flags to `app`.
  virtual CLI::App& Declare(CLI::App& app) = 0;
  // Bad usage that shows only once all flags are read. It throws as the parser does.
  virtual void CheckUsage(const CLI::App& command);
  virtual Printout Run(Notes& notes) = 0;
  // Why a check that was asked for failed, although there is a result to print. Empty if none did.
  const std::string& failed_check() const { return failed_check_; }

 protected:
  // The files that flags name outright.
  virtual FileRoles Files() const;
  std::string Print(const Report& report) const {
    return arguments_.json ? Dump(report.json) : report.text;
  }

  Arguments arguments_;
  std::string failed_check_;
};

// One that starts by loading MODEL.
class ModelCommand : public Command {
 public:
  Printout Run(Notes& notes) override;

 protected:
  explicit ModelCommand(ModelRequest::Use use) : use_(use) {}
  virtual Printout RunOn(Model model, Notes& notes) = 0;

 private:
  ModelRequest::Use use_;
};

}  // namespace grapnel::cli

#endif  // GRAPNEL_CLI_COMMAND_H_
