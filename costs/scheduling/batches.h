#ifndef GRAPNEL_COSTS_SCHEDULING_BATCHES_H_
#define GRAPNEL_COSTS_SCHEDULING_BATCHES_H_

#include <functional>
#include <limits>

#include "costs/scheduling/totals.h"

namespace grapnel {

struct BatchCost : CostTotals {
  static BatchCost Of(int64_t batch, const GraphCost& cost) {
    return {CostTotals::Of(cost), batch};
  }

  int64_t batch = 0;
};

struct Budget {
  double time_us = std::numeric_limits<double>::infinity();
  int64_t bytes = kSaturated;

  bool Allows(const BatchCost& cost) const {
    return cost.time_us <= time_us && cost.peak_bytes <= bytes;
  }
};

// Prices a model at any batch. Any number of threads may share one.
class BatchPricer {
 public:
  static constexpr int64_t kMaxBatch = 1 << 20;

  using PriceAtBatch = std::function<absl::StatusOr<CostTotals>(int64_t batch)>;
  explicit BatchPricer(PriceAtBatch price) : price_(std::move(price)) {}

  absl::StatusOr<BatchCost> At(int64_t batch) const;
  // A batch that fits while the next one does not, by bisection. Zero if even 1 is too much. With
  // unknown work, no other answer can be given.
  absl::StatusOr<BatchCost> Largest(const Budget& budget) const;

 private:
  PriceAtBatch price_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_BATCHES_H_
