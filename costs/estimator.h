#ifndef GRAPNEL_COSTS_ESTIMATOR_H_
#define GRAPNEL_COSTS_ESTIMATOR_H_

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "costs/demand.h"
#include "costs/devices/device.h"
#include "costs/kernel_memory.h"
#include "costs/work.h"
#include "graph/graph.h"
#include "graph/size_hints.h"
#include "plan/execution_plan.h"

namespace grapnel {

struct CpuTask;
struct Fit;

// Where a size must be assumed, a leading axis is taken as 1 and any other as this.
inline constexpr int64_t kAssumedSize = 64;
Shape AssumeSizes(const Shape& shape);

// What limits an op. kUnknown: its op or a shape is unknown, so its cost is at best a lower bound.
enum class Bound { kNone, kCompute, kMemory, kLaunch, kUnknown };
constexpr std::string_view EnumNames(Bound) { return "none compute memory launch unknown"; }

// What backs a time. kExtrapolated: the device has a profile, but nothing like this op was
// measured. kDataSheet: it has no profile.
enum class Basis { kCalibrated, kExtrapolated, kDataSheet, kGuess };
constexpr std::string_view EnumNames(Basis) { return "calibrated extrapolated data_sheet guess"; }

struct Cost {
  Work work;
  double compute_us = 0;
  double memory_us = 0;
  double time_us = 0;              // About the larger of the two, plus the launch.
  double low_us = 0, high_us = 0;  // If calibrated, nine measurements in ten lie between them.
  Bound bound = Bound::kNone;
  Basis basis = Basis::kDataSheet;
  bool winograd = false;  // On a GPU, it is a guess at what the library will do.
  KernelChoice kernel;
  KernelMemory memory;
  double harness_us = 0;  // What the benchmark behind its fit would add to the time.
};

struct NodeCost {
  const Node* node;
  Cost cost;
};

// Where the time goes under a card's runtime.
struct RunParts {
  std::array<double, kCardKernelCount> kernel_us{};
  int64_t launches = 0;
  double card_us = 0;  // The kernels, and the gaps between them.
  int64_t dispatches = 0;
  double host_us = 0;  // Dispatching, which runs ahead of the card.
};

struct GraphCost {
  std::vector<NodeCost> nodes;  // In the order they run, without inputs, constants and outputs.
  ExecutionPlan plan;
  Work work;
  double time_us = 0, low_us = 0, high_us = 0;
  int64_t weight_bytes = 0;
  int64_t activation_bytes = 0;  // The arena and the inputs.
  int64_t workspace_bytes = 0;   // Packed filters, and the largest scratch memory.
  std::optional<RunParts> parts;

  // Adds a node to the list and to the work and the time.
  void Append(const Node* node, const Cost& cost);
  // Sets the interval, once all are there.
  void Finish(const Device& device);

  int64_t peak_bytes() const {
    return SaturatingAdd(SaturatingAdd(weight_bytes, activation_bytes), workspace_bytes);
  }
  // The first node whose op, shape or trip count is unknown, or null. With one, the totals are
  // lower bounds, and `high_us` is infinite.
  const NodeCost* FirstUnknown() const;
  // Of the time.
  double ShareOf(Basis basis) const;
};

// Any number of threads may share one.
class Estimator {
 public:
  enum UnknownSizes { kLeaveUnpriced, kAssume };
  // With kAssume, a size comes from `hints` if they have it.
  Estimator(Device device, UnknownSizes unknown_sizes, SizeHints hints = {})
      : device_(std::move(device)), unknown_sizes_(unknown_sizes), hints_(std::move(hints)) {}

  const Device& device() const { return device_; }

  // These choose a kernel for the op alone.
  Cost Price(const Query& query) const;
  Cost Price(const Node& node) const { return PriceNode(node, {}, {}, nullptr); }
  // The sum over the graph's plan. `demands` gets one for each of the cost's nodes, without terms
  // where a profile had no say.
  absl::StatusOr<GraphCost> Price(const Graph& graph, std::vector<Demand>* demands = nullptr) const;
  // The terms of that sum. An unknown kernel is chosen here.
  Cost PriceNode(const Node& node, const KernelChoice& planned,
                 absl::Span<const double> reuse_distances, Demand* demand) const;
  Cost PriceRestOfConcat(const Node& node, int64_t bytes_in_place, Demand* demand) const;

 private:
  // With a profile, `demand` is set to what it priced.
  Cost PriceKernel(const Query& query, const KernelChoice& kernel, Demand* demand) const;
  Cost PriceConverted(const Query& query, KernelChoice kernel) const;
  Cost PriceDetour(const Query& query, KernelChoice kernel) const;
  Cost Roofline(const Work& work) const;
  void SetTime(Cost& cost, double roof_us, double launch_us) const;
  void ApplyFit(const Fit& fit, double level, Basis basis, const Demand& demand, Cost& cost) const;
  void PriceOnCpu(const CpuTask& task, Cost& cost, Demand* priced) const;
  Cost PriceCustom(const Query& query) const;
  Cost PriceBodies(const Node& node) const;
  Cost PriceList(const Node& node) const;

  Device device_;
  UnknownSizes unknown_sizes_;
  SizeHints hints_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_ESTIMATOR_H_
