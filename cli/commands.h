#ifndef GRAPNEL_CLI_COMMANDS_H_
#define GRAPNEL_CLI_COMMANDS_H_

#include <map>
#include <string>
#include <vector>

#include "reports/rollup.h"
#include "workflows/bench.h"
#include "workflows/calibrate.h"
#include "workflows/devices.h"
#include "workflows/optimize.h"
#include "workflows/price.h"
#include "workflows/quantize.h"
#include "workflows/training.h"

namespace grapnel::cli {

struct Arguments {
  std::string model, signature, tags;
  std::vector<std::string> feeds, fetches, bindings;
  std::vector<std::string> dims;
  std::optional<int64_t> trips;
  bool trains = false;
  TrainingRequest training;
  std::optional<int64_t> max_bytes;  // To be met by computing values again.
  bool json = false;
  ExecutionOptions execution;

  DeviceRequest device;  // The one that is priced.
  std::string output, report;

  // cost and bench
  int rows = 30;
  Grouping by = Grouping::kNode;
  int depth = 0;
  // cost, compare and place
  Ints batches;
  std::optional<Budget> budget;
  bool recomputes = false;
  std::string trace, cost_graph;
  std::vector<std::string> devices;
  Link link;
  // compare
  std::vector<Precision> precisions;
  std::string prices;
  // calibrate
  CalibrationRequest calibration;
  // optimize
  OptimizeOptions optimize;
  bool explain = false;
  // quantize
  QuantizeOptions quantize;
  std::string data;

  // inspect
  bool list_nodes = false;
  // bench
  bool profile = false;
  BenchRequest bench;
};

// Why a --feed, --bind or --dim argument is malformed; empty if it is not.
std::string CheckFeed(const std::string& argument);
std::string CheckDim(const std::string& argument);
std::string CheckBinding(const std::string& argument);

// Reads the model and the files that the arguments name, and checks that none has two roles.
absl::StatusOr<Model> Load(const Arguments& arguments, ModelRequest::Use use, Notes& notes);
// Tensor names by the file that each is to be saved in.
std::map<std::string, std::string> FetchFiles(const Arguments& arguments, Graph& graph);

// Each returns what to print on standard output.
absl::StatusOr<std::string> Inspect(const Arguments& arguments, Model model, Notes& notes);
absl::StatusOr<std::string> Cost(const Arguments& arguments, Model model, Notes& notes);
absl::StatusOr<std::string> Compare(const Arguments& arguments, Model model, Notes& notes);
absl::StatusOr<std::string> Place(const Arguments& arguments, Model model, Notes& notes);
absl::StatusOr<std::string> Optimize(const Arguments& arguments, Model model, Notes& notes);
absl::StatusOr<std::string> Quantize(const Arguments& arguments, Model model, Notes& notes);
absl::StatusOr<std::string> Run(const Arguments& arguments, Model model, Notes& notes);
absl::StatusOr<std::string> Bench(const Arguments& arguments, Model model, Notes& notes);
absl::StatusOr<std::string> CostRows(const Arguments& arguments, Notes& notes);
absl::StatusOr<std::string> Calibrate(const Arguments& arguments, Notes& notes);

}  // namespace grapnel::cli

#endif  // GRAPNEL_CLI_COMMANDS_H_
