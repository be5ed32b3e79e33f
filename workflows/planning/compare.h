#ifndef GRAPNEL_WORKFLOWS_PLANNING_COMPARE_H_
#define GRAPNEL_WORKFLOWS_PLANNING_COMPARE_H_

#include <optional>
#include <string>
#include <vector>

#include "workflows/devices.h"
#include "workflows/price.h"

// One model on many devices, precisions and batches.

namespace grapnel {

struct CompareRequest {
  // Without any, those that have a price, or else every built-in card.
  std::vector<std::string> devices;
  std::vector<Precision> precisions;  // Without any, fp32 and fp16.
  Ints batches;                       // Without any, the model as it is fed.
  Budget budget;
  std::string prices_path;  // Of a CSV file with a device and its cost for an hour in each row.
  DeviceRequest common;     // All but the name holds for each device.
};

struct ComparedRun {
  std::string device;
  Precision precision;
  BatchCost cost;
  int64_t memory_bytes = 0;  // The device's.
  // Neither is promised where some work is unknown.
  bool fits = false, is_within_budget = false;
  std::optional<double> cost_per_hour;  // Of all its cards.
  std::optional<RunParts> parts;
  double extrapolated_share = 0;  // Of its time.
  int64_t gpus = 1;
  int64_t replicas = 1;  // Of a forward model. Each takes the batch.
  std::optional<StepCost> step;
  std::optional<WholeRun> whole_run;

  double samples_per_second() const;
  std::optional<double> cost_per_million() const;  // Of samples, on a device that is kept busy.
};

struct Comparison {
  Runtime runtime;
  std::vector<ComparedRun> runs;  // By device, precision and batch, in the order that was asked.
  // Of the runs that fit and are within the budget, the one whose samples cost least.
  std::optional<size_t> cheapest;
};

// A precision that a device lacks is left out for it.
absl::StatusOr<Comparison> CompareDevices(const Model& model, CompareRequest request,
                                          const ExecutionOptions& options, Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_PLANNING_COMPARE_H_
