#ifndef GRAPNEL_CLI_COMMANDS_COMMANDS_H_
#define GRAPNEL_CLI_COMMANDS_COMMANDS_H_

#include <memory>

#include "cli/command.h"

namespace grapnel::cli {

// Each is in the file of its name, with its flags.
std::unique_ptr<Command> MakeInspect();
std::unique_ptr<Command> MakeCost();
std::unique_ptr<Command> MakeDiff();
std::unique_ptr<Command> MakeCompare();
std::unique_ptr<Command> MakePlace();
std::unique_ptr<Command> MakeCapacity();
std::unique_ptr<Command> MakeCalibrate();
std::unique_ptr<Command> MakeOptimize();
std::unique_ptr<Command> MakeQuantize();
std::unique_ptr<Command> MakeRun();
std::unique_ptr<Command> MakeBench();
std::unique_ptr<Command> MakeQuery();

}  // namespace grapnel::cli

#endif  // GRAPNEL_CLI_COMMANDS_COMMANDS_H_
