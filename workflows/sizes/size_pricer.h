#ifndef GRAPNEL_WORKFLOWS_SIZES_SIZE_PRICER_H_
#define GRAPNEL_WORKFLOWS_SIZES_SIZE_PRICER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "costs/scheduling/size_ranges.h"
#include "workflows/execute.h"

namespace grapnel {

// What a caller adds to a loaded model.
struct SizeRequest {
  NamedSizeMap dims;
  decltype(ModelRequest::feeds) feeds;
  // The other sizes will not change, so nothing is spent on preparing for that.
  bool varies_only_batch = false;
};

// A copy of the model with the request's sizes and values, which are checked.
absl::StatusOr<Model> WithSizes(const Model& model, const SizeRequest& request);

// The totals of one model on one device, at any sizes. Most are far quicker than PriceModel(), as
// size_ranges.h explains. Any number of threads may share one.
class SizePricer {
 public:
  SizePricer(std::shared_ptr<const Model> model, Device device, ExecutionOptions options);

  absl::StatusOr<CostTotals> Price(const SizeRequest& request) const;
  // True only if WithSizes() would take the request. It is quick, and false where it cannot tell.
  bool KnowsToSuit(const SizeRequest& request) const;

 private:
  struct Point {
    SizeFamily family;  // It refers to the request.
    Ints sizes;
  };
  struct InputAxes {
    const Node* node;
    std::vector<std::string> names;
  };

  // Empty for a request that is plainly wrong.
  std::optional<Point> PointOf(const SizeRequest& request, bool varies_only_batch) const;
  const InputAxes* InputNamed(const std::string& name) const;
  absl::StatusOr<SizeSample> Sample(const SizeRequest& request, const Ints& numbers,
                                    const ForcedChoices& forced) const;

  std::shared_ptr<const Model> model_;
  Device device_;
  ExecutionOptions options_;
  bool is_resizable_, may_measure_;
  absl::flat_hash_map<std::string, InputAxes> inputs_;
  absl::flat_hash_map<std::string, int> axis_of_name_;
  SizeRanges ranges_;
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SIZES_SIZE_PRICER_H_
