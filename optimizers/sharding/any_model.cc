#include <utility>

#include "base/status.h"
#include "optimizers/sharding/shard.h"
#include "optimizers/specialization/specialize.h"

// The one part of sharding that needs the other optimizers, and through them costs and kernels.

namespace grapnel {

absl::StatusOr<Sharder> Sharder::Of(const Graph& model, const ShapeMap& shapes) {
  ASSIGN_OR_RETURN(Graph specialized, Specialize(model, shapes, {}));
  return OfSpecialized(std::move(specialized));
}

}  // namespace grapnel
