#ifndef GRAPNEL_GRAPH_EDITING_GRADIENT_STEPS_H_
#define GRAPNEL_GRAPH_EDITING_GRADIENT_STEPS_H_

#include <vector>

#include "graph/graph.h"

namespace grapnel {

// The fused gradient of a norm or of attention, in plain ops. It is defined as what differentiating
// the composite's steps gives.
struct GradientSteps {
  Graph graph;
  std::vector<Value*> operands, results;  // As the fused op's.
  // What the results need, producers first. Constants, and lists of sizes that are known, are not.
  std::vector<const Node*> steps;

  // For a valid NormGrad or AttentionGrad with static types.
  static absl::StatusOr<GradientSteps> Of(const Op& op, const std::vector<Facts>& in);
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_EDITING_GRADIENT_STEPS_H_
