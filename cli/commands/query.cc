#include "cli/query/query.h"

#include <iostream>

#include "cli/commands/commands.h"
#include "cli/flags.h"

namespace grapnel::cli {
namespace {

class QueryCommand : public Command {
 public:
  CLI::App& Declare(CLI::App& app) override {
    return AddCommand(
        app, "query", "Answer JSON lines on standard input with JSON lines",
        R"(echo '{"model": "model.pb", "device": "a100", "batch": 8}' | grapnel query)");
  }

  Printout Run(Notes&) override {
    AnswerQueries(std::cin, std::cout);
    return "";
  }
};

}  // namespace

std::unique_ptr<Command> MakeQuery() { return std::make_unique<QueryCommand>(); }

}  // namespace grapnel::cli
