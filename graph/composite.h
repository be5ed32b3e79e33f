#ifndef GRAPNEL_GRAPH_COMPOSITE_H_
#define GRAPNEL_GRAPH_COMPOSITE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "graph/types/facts.h"

namespace grapnel {

// The first is the most that a pass joins of its own choice. Attention may have more.
inline constexpr int kMaxCompositeSteps = 16, kMaxBodySteps = 32;

// Checks the steps, and gives the facts about the operands followed by those about each result.
absl::StatusOr<std::vector<Facts>> InferComposite(const op::Composite& composite,
                                                  const Operands& in);

// What `step` reads from a list of operands and results.
template <typename T>
std::vector<T> OperandsOf(const CompositeStep& step, const std::vector<T>& values) {
  std::vector<T> operands;
  operands.reserve(step.operands.size());
  for (int64_t position : step.operands) operands.push_back(values[position]);
  return operands;
}

struct CompositeCall {
  op::Composite composite;
  std::vector<Value*> operands;
};
// The composite that computes what `nodes` do. They have one output each, and producers come first.
CompositeCall MakeComposite(CompositeKind kind, const std::vector<Node*>& nodes);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_COMPOSITE_H_
