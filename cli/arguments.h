#ifndef GRAPNEL_CLI_ARGUMENTS_H_
#define GRAPNEL_CLI_ARGUMENTS_H_

#include <map>
#include <string>
#include <vector>

#include "cli/file_roles.h"
#include "workflows/devices.h"
#include "workflows/price.h"
#include "workflows/training.h"

namespace grapnel::cli {

// The values of the flags that several commands share. Each command keeps those of its own.
struct Arguments {
  std::string model, signature, tags;
  std::vector<std::string> feeds, fetches, bindings, dims;
  std::optional<int64_t> trips;
  bool trains = false;
  TrainingRequest training;
  std::optional<double> weight_decay;  // In place of the optimizer's own.
  bool has_fp8_cache = false;
  std::optional<int64_t> max_bytes;  // To be met by computing values again.

  ExecutionOptions execution;
  DeviceRequest device;              // The one that is priced.
  std::vector<std::string> devices;  // For a command that takes several.
  Ints batches;
  std::optional<Budget> budget;

  bool json = false;
  int rows = 30;
  std::string output, report, trace;
};

// Why a --feed, --bind or --dim argument is malformed; empty if it is not.
std::string CheckFeed(const std::string& argument);
std::string CheckDim(const std::string& argument);
std::string CheckBinding(const std::string& argument);

// Reads the model and the files that the arguments name. They join `roles`, which is then checked.
absl::StatusOr<Model> Load(const Arguments& arguments, ModelRequest::Use use, FileRoles roles,
                           Notes& notes);
// Tensor names by the file that each is to be saved in.
std::map<std::string, std::string> FetchFiles(const Arguments& arguments, Graph& graph);

}  // namespace grapnel::cli

#endif  // GRAPNEL_CLI_ARGUMENTS_H_
