#ifndef GRAPNEL_COSTS_SCHEDULING_RESIZING_RESIZABLE_PRICE_H_
#define GRAPNEL_COSTS_SCHEDULING_RESIZING_RESIZABLE_PRICE_H_

#include <memory>
#include <mutex>
#include <vector>

#include "costs/scheduling/resizing/excerpt.h"
#include "costs/scheduling/resizing/resized_memory.h"
#include "costs/scheduling/resizing/resizer.h"
#include "costs/scheduling/totals.h"

namespace grapnel {

// The price of one optimized graph at other sizes. Nodes that are alike, and cost the same in every
// sample, form a *class*. The estimator chooses the kernel and the price of one node of each, and
// the sum then runs over the anchor's plan. So it is the full price wherever optimizing and
// planning would come out as they did for the anchor. Any number of threads may share one.
class ResizablePrice {
 public:
  // Takes the anchor's graph and plan. It fails unless it reproduces the samples' own times.
  static absl::StatusOr<std::unique_ptr<const ResizablePrice>> Of(MatchedSamples& matched);

  const Resizer& resizer() const { return resizer_; }
  // From the facts that the resizer gives.
  absl::StatusOr<CostTotals> At(const std::vector<Facts>& facts) const;

 private:
  // What one caller changes: a clone of the excerpt, and the plan's bytes.
  struct Desk {
    Graph graph;
    MemoryPlan plan;
  };
  // What the anchor's plan on a host says about a class.
  struct Planned {
    bool has_kernel = false;
    std::vector<int> parts_in_place;  // The forms of those, in a Concat.
    int64_t shared_panel_bytes = 0;   // Weights that the direct kernel keeps only in packed form.
  };

  ResizablePrice(const MatchedSamples& matched, Resizer resizer);
  void Classify(const MatchedSamples& matched);
  Planned PlannedFor(const Node& node, const ExecutionPlan& plan) const;
  absl::Status CutExcerpt(int reach);
  std::unique_ptr<Desk> TakeDesk() const;
  absl::StatusOr<GraphCost> PriceAt(const std::vector<Facts>& facts, Desk& desk) const;
  Cost PriceOnHost(int of, const std::vector<Facts>& facts, const Desk& desk,
                   const KernelChoice* chosen, const std::vector<double>& distances) const;
  GraphCost SumOnHost(const std::vector<Facts>& facts, const Desk& desk) const;

  Resizer resizer_;
  ResizedMemory memory_;
  Estimator estimator_;
  Graph anchor_;
  MemoryPlan plan_;
  std::vector<int> classes_;                        // By the anchor's node id.
  std::vector<std::pair<const Node*, int>> steps_;  // The nodes that are priced, with their class.
  std::vector<Planned> planned_;
  Excerpt excerpt_;
  struct Varying {
    int node, output, form;
  };
  std::vector<Varying> varying_;  // The excerpt's values whose form varies.

  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Desk>> free_desks_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RESIZING_RESIZABLE_PRICE_H_
