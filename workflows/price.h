#ifndef GRAPNEL_WORKFLOWS_PRICE_H_
#define GRAPNEL_WORKFLOWS_PRICE_H_

#include <string>
#include <vector>

#include "costs/fitting/timing_table.h"
#include "costs/scheduling/batches.h"
#include "costs/scheduling/placement.h"
#include "distributed/step_cost.h"
#include "optimizers/memory/fit.h"
#include "optimizers/sharding/parallelism.h"
#include "workflows/execute.h"

// A model is priced as it would run: with its shapes pinned, and optimized for the device.

namespace grapnel {

// A loop whose trips are unknown, or the condition of one that is made of switches.
bool IsLoop(const Node& node);

inline constexpr double kLeastNotedShare = 0.01;
inline constexpr std::string_view kExtrapolationNote =
    "of the time is extrapolated: the profile has no measurement like it";
inline constexpr std::string_view kUnmeasuredBackendNote =
    "no measurement of Grapnel's CUDA backend backs this: its plan is priced by timings of other "
    "kernels, and the interval is a convention";

// A forward pass on several cards. Its stages run one after another.
struct LayoutCost {
  struct Stage {
    int64_t layers = 0;
    double time_us = 0;  // With its collectives.
    double collective_us = 0;
    double send_us = 0;      // To hand its results to the next stage.
    int64_t peak_bytes = 0;  // Of each of its cards.
  };

  Parallelism parallel;
  std::vector<Stage> stages;
  size_t fullest = 0;  // The stage whose graph, work and memory the price has.
};

struct PricedModel {
  Graph graph;  // Owns the nodes that `cost` points to.
  Device device;
  GraphCost cost;
  std::vector<Decision> decisions;
  std::optional<StepCost> step;
  std::vector<MemoryPoint> memory_curve;  // If it was asked for.
  std::optional<LayoutCost> layout;
};
absl::StatusOr<PricedModel> PriceModel(Model model, const Device& device,
                                       const ExecutionOptions& options, Notes& notes,
                                       bool with_memory_curve = false);
// The same, except that a size which only a run could tell stays unknown.
absl::StatusOr<PricedModel> PriceWithoutRunning(Model model, const Device& device,
                                                const ExecutionOptions& options);

absl::Status CheckCountable(const Work& work);

// TensorFlow's message of that name, in binary.
std::string AsCostGraphDef(const PricedModel& priced);

// The batch is the leading size of each input where that is unknown.
using ModelAtBatch = std::function<Model(Dim batch)>;
absl::StatusOr<ModelAtBatch> WithOpenBatch(const Model& model);
absl::StatusOr<BatchPricer> PriceBatches(const Model& model, const Device& device,
                                         const ExecutionOptions& options);

// Each row alone. The cost has no nodes to point to, and no memory.
absl::StatusOr<GraphCost> PriceRows(const std::vector<TimingRow>& rows, const Device& device,
                                    Notes& notes);

struct PlacedModel {
  Graph graph;
  bool is_lower_bound = false;
  Placement placement;
  std::vector<Placement> alone;  // With every node on one device, for each.
};
absl::StatusOr<PlacedModel> PlaceModel(Model model, const std::vector<Device>& devices, Link link,
                                       const ExecutionOptions& options, Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_PRICE_H_
