#ifndef GRAPNEL_PLAN_OPS_OP_GEOMETRY_H_
#define GRAPNEL_PLAN_OPS_OP_GEOMETRY_H_

#include <vector>

#include "graph/addressing/geometry.h"
#include "graph/ops.h"
#include "graph/types/facts.h"

namespace grapnel {

// For a valid op that has a window, with static types. A gradient has its forward op's geometry.
// The reference kernels work it out for themselves, so that they can show a mistake here.
Geometry GeometryOf(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_OPS_OP_GEOMETRY_H_
