#ifndef GRAPNEL_COSTS_SCHEDULING_SIZE_RANGES_H_
#define GRAPNEL_COSTS_SCHEDULING_SIZE_RANGES_H_

#include <memory>
#include <string>

#include "costs/scheduling/recently_used.h"
#include "costs/scheduling/resizing/range_graph.h"

namespace grapnel {

// A model's prices as a function of some open sizes.
struct SizeFamily {
  std::string key;  // Families with one key are the same.
  Ints least;       // The smallest value of each size, at least 2.
  SampleAt sample_at;
};

// Finds the graph that may stand for the full price at some sizes.
//
// A size decides what folds and which fusions pay, so no one graph serves at all sizes. Each size
// is cut at 2, 512, 131072 and so on, and a range is one such stretch of each. If the range's graph
// fails at its corners, the sizes are cut by factors of 16, then 4, then 2. Where a guard says that
// the optimizer would choose otherwise, the range gets one more graph, with those choices.
//
// Samples and corners depend on the range alone, so no answer depends on the questions before it.
// Any number of threads may share one.
class SizeRanges {
 public:
  struct Full {
    absl::StatusOr<CostTotals> totals;
    bool is_plain = false;  // As in SizeSample.
  };
  // Remembers it.
  std::shared_ptr<const Full> FullPrice(const SizeFamily& family, const Ints& sizes) const;

  // NotFound if the model takes none of the sizes that were tried near these. Any other error says
  // only that they need a full price.
  absl::StatusOr<CostTotals> QuickPrice(const SizeFamily& family, const Ints& sizes) const;
  // Whether what is remembered already shows that the sizes suit the model.
  bool KnowsToSuit(const SizeFamily& family, const Ints& sizes) const;

 private:
  using Key = std::pair<std::string, Ints>;

  static Key KeyOf(const SizeFamily& family, const SizeRange& range);
  absl::StatusOr<CostTotals> PriceIn(const SizeRange& range, const SizeFamily& family,
                                     const Ints& sizes) const;

  mutable RecentlyUsed<Key, Full> full_prices_{4096};
  mutable RecentlyUsed<Key, absl::StatusOr<RangeGraph>> graphs_{256};
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_SIZE_RANGES_H_
