#ifndef GRAPNEL_PLAN_RUNTIMES_MERGED_LAUNCHES_H_
#define GRAPNEL_PLAN_RUNTIMES_MERGED_LAUNCHES_H_

#include <vector>

#include "plan/runtimes/runtime_table.h"

// Servers and Megatron hold a layer's q, k and v as one matrix, and its gate and up as another.
// Products that a graph has apart therefore run as one, which the first of them is charged for:
//
//   matmul(x, wq), matmul(x, wk), matmul(x, wv)      one product with all their columns
//   matmul(dq', x), matmul(dk', x), matmul(dv', x)   one with all their rows
//   matmul(dq, wq') + matmul(dk, wk') + ...          one with all their depth, and no sum

namespace grapnel {

// `launches` are by node id.
void MergeSiblingProducts(const std::vector<Node*>& order, bool is_training,
                          std::vector<NodeLaunches>& launches);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_RUNTIMES_MERGED_LAUNCHES_H_
