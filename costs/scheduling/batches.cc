#include "costs/scheduling/batches.h"

#include <algorithm>

#include "base/status.h"

namespace grapnel {

absl::StatusOr<BatchCost> BatchPricer::At(int64_t batch) const {
  ASSIGN_OR_RETURN(CostTotals totals, Within(price_(batch), "at batch ", batch));
  return BatchCost{std::move(totals), batch};
}

absl::StatusOr<BatchCost> BatchPricer::Largest(const Budget& budget) const {
  BatchCost best;
  for (int64_t too_many = kMaxBatch + 1; best.batch + 1 < too_many;) {
    const int64_t batch =
        std::min(std::max<int64_t>(2 * best.batch, 1), (best.batch + too_many) / 2);
    ASSIGN_OR_RETURN(const BatchCost cost, At(batch));
    if (!budget.Allows(cost)) {
      too_many = batch;
      continue;
    }
    if (!cost.unknown.empty()) {
      return Unsupported("no batch can be promised to fit the budget, since the work of ",
                         cost.unknown, " is unknown and each price is only a lower bound");
    }
    best = cost;
  }
  return best;
}

}  // namespace grapnel
