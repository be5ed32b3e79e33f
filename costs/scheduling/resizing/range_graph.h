#ifndef GRAPNEL_COSTS_SCHEDULING_RESIZING_RANGE_GRAPH_H_
#define GRAPNEL_COSTS_SCHEDULING_RESIZING_RANGE_GRAPH_H_

#include <functional>
#include <memory>

#include "costs/scheduling/resizing/choice_guards.h"
#include "costs/scheduling/resizing/resizable_price.h"

namespace grapnel {

// The full price at some values of a model's open sizes.
using SampleAt =
    std::function<absl::StatusOr<SizeSample>(const Ints& sizes, const ForcedChoices& forced)>;

// A stretch of each open size, with both its ends.
struct SizeRange {
  Ints low, high;
};

// One optimized graph that stands for a model over a range, wherever its guards hold.
struct RangeGraph {
  // Of the time, each end of its interval, the peak memory and the flops.
  static constexpr double kTolerance = 0.01;

  // Takes samples near the range's middle, and checks their graph against the full price at its
  // corners. NotFound: the model takes none of the sizes that were tried. FailedPrecondition: it
  // has loops or unknown ops. Unimplemented: a smaller range might do better.
  static absl::StatusOr<RangeGraph> Of(const SampleAt& sample_at, const SizeRange& range,
                                       const ForcedChoices& forced);

  std::unique_ptr<const ResizablePrice> price;
  ChoiceGuards guards;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RESIZING_RANGE_GRAPH_H_
