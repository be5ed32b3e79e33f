#ifndef GRAPNEL_OPTIMIZERS_FUSION_NORM_PATTERNS_H_
#define GRAPNEL_OPTIMIZERS_FUSION_NORM_PATTERNS_H_

#include <optional>
#include <vector>

#include "graph/editing/builder.h"

namespace grapnel::passes {

// (x - mean) / sqrt(variance + epsilon), with the moments taken over every axis from `first_axis`.
struct Standardization {
  Value* x;
  const Node* centering;  // x - mean
  double epsilon;
  int first_axis;
};
// Empty unless `result` is that, and nothing else reads its steps.
std::optional<Standardization> StandardizationOf(Value* result);

// The norm of a static, channels-last image over all its pixels and each group of its channels.
Value* GroupNorm(Builder& build, Value* image, int64_t groups, double epsilon);

}  // namespace grapnel::passes

#endif  // GRAPNEL_OPTIMIZERS_FUSION_NORM_PATTERNS_H_
