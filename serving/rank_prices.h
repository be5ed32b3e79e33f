#ifndef GRAPNEL_SERVING_RANK_PRICES_H_
#define GRAPNEL_SERVING_RANK_PRICES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "costs/devices/device.h"
#include "serving/rank_graphs.h"
#include "serving/schedule/step_prices.h"

// Fills the tables of step_prices.h, by pricing one rank's graphs at many sizes.

namespace grapnel::serving {

// What a rank would hold and do if there were no pipeline.
struct RankPrices {
  struct Layer {
    double weight_bytes = 0;
    CacheSize cache;
  };

  // The device has a server's runtime.
  static absl::StatusOr<RankPrices> Of(const RankGraphs& graphs, const Device& device);

  // With the layers shared out among `layout.pp` stages, which send `hidden` numbers for each
  // token.
  StepPrices InStages(const Device& device, const Parallelism& layout, int64_t hidden) const;

  StepPrices tables;  // Without the weights and the cache.
  std::vector<Layer> layers;
  double embedding_bytes = 0, head_bytes = 0;
};

}  // namespace grapnel::serving

#endif  // GRAPNEL_SERVING_RANK_PRICES_H_
