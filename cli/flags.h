#ifndef GRAPNEL_CLI_FLAGS_H_
#define GRAPNEL_CLI_FLAGS_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "cli/arguments.h"

namespace grapnel::cli {

// The flags that several commands share, and the kinds of value that flags take.

// `examples` has one command to a line.
CLI::App& AddCommand(CLI::App& app, const std::string& name, const std::string& help,
                     const std::string& examples);

// Takes a time such as "20ms" for a flag whose bare numbers count this many microseconds.
std::function<std::string(std::string)> InUnitsOf(double us);
std::string CheckDevice(const std::string& name);

template <typename Enum>
CLI::Option* AddNamedValue(CLI::App& command, const std::string& name,
                           const std::function<void(Enum)>& take, const std::string& help) {
  const std::vector<std::string> names(AllNames<Enum>().begin(), AllNames<Enum>().end());
  return command
      .add_option_function<std::string>(
          name, [take](const std::string& text) { take(*EnumNamed<Enum>(text)); }, help)
      ->transform(CLI::IsMember(names, CLI::ignore_case))
      ->type_name(absl::StrJoin(names, "|"));
}

template <typename Enum>
CLI::Option* AddChoice(CLI::App& command, const std::string& name, Enum& value,
                       const std::string& help) {
  return AddNamedValue<Enum>(
             command, name, [&value](Enum chosen) { value = chosen; }, help)
      ->default_str(std::string(NameOf(value)));
}

// Its help says what the default is.
template <typename Enum>
CLI::Option* AddChoice(CLI::App& command, const std::string& name, std::optional<Enum>& value,
                       const std::string& help) {
  return AddNamedValue<Enum>(command, name, [&value](Enum chosen) { value = chosen; }, help);
}

// A whole number from 1.
template <typename Field>
CLI::Option* AddCount(CLI::App& command, const std::string& name, Field& value,
                      const std::string& help) {
  return command.add_option(name, value, help)
      ->check(CLI::Range(int64_t{1}, kMaxElements).description(""))
      ->type_name("N");
}
CLI::Option* AddTimeLimit(CLI::App& command, const std::string& name,
                          const std::function<void(double)>& take, const std::string& help);

void AddJson(CLI::App& command, Arguments& arguments);
void AddRows(CLI::App& command, Arguments& arguments);
void AddReport(CLI::App& command, Arguments& arguments);
void AddTrace(CLI::App& command, Arguments& arguments);

// MODEL and --json.
void AddModelPath(CLI::App& command, Arguments& arguments, const std::string& help);
// MODEL, the flags that choose its tensors, and --json.
void AddModel(CLI::App& command, Arguments& arguments);
void AddTrips(CLI::App& command, Arguments& arguments);
void AddTraining(CLI::App& command, Arguments& arguments);
// After AddTraining(): the flags that price a model or a step on several cards.
void AddManyCards(CLI::App& command, Arguments& arguments);
CLI::Option* AddPrices(CLI::App& command, std::string& path, const std::string& purpose);

void AddPricedDevice(CLI::App& command, Arguments& arguments);
CLI::Option* AddDevices(CLI::App& command, Arguments& arguments, const std::string& help);
// Each of these four includes the one before it.
CLI::Option* AddThreads(CLI::App& command, Arguments& arguments);
void AddThreadsAndPasses(CLI::App& command, Arguments& arguments);
void AddExecution(CLI::App& command, Arguments& arguments);
void AddBackend(CLI::App& command, Arguments& arguments);

// --max-memory is a limit that prices are held against, or one that the graph is made to meet.
void AddMemoryBudget(CLI::App& command, Arguments& arguments, const std::string& help);
void AddMemoryToFit(CLI::App& command, Arguments& arguments);
void AddRuntime(CLI::App& command, Arguments& arguments);
void AddRuntimeAndBatches(CLI::App& command, Arguments& arguments, const std::string& batches_help,
                          const std::string& latency_help);

}  // namespace grapnel::cli

#endif  // GRAPNEL_CLI_FLAGS_H_
