#ifndef GRAPNEL_PLAN_OPS_ROTARY_H_
#define GRAPNEL_PLAN_OPS_ROTARY_H_

#include <optional>
#include <vector>

#include "graph/addressing/indexing.h"
#include "graph/standard_bodies.h"

namespace grapnel {

// A rotary embedding as the CPU's kernel takes it. Each view has the result's sizes, and its rows
// are contiguous.
struct RotaryPlan {
  StridedView x, cosines, sines;
  bool interleaves = false;

  // For static types. Empty if the kernel does not take the op.
  static std::optional<RotaryPlan> Of(const op::Composite& composite, const std::vector<Facts>& in);
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_OPS_ROTARY_H_
