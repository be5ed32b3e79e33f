#ifndef GRAPNEL_WORKFLOWS_PLANNING_SINGLE_OP_H_
#define GRAPNEL_WORKFLOWS_PLANNING_SINGLE_OP_H_

#include <vector>

#include "costs/estimator.h"
#include "graph/attributes.h"

namespace grapnel {

// Alone, and repeatedly. Beside Grapnel's ops it takes `attention`, `layer_norm` and `rms_norm`,
// with their operands as PyTorch has them.
absl::StatusOr<Cost> PriceOp(OpText text, std::vector<Facts> in, const Device& device);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_PLANNING_SINGLE_OP_H_
