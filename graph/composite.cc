#include "graph/composite.h"

#include <algorithm>

#include "base/status.h"
#include "graph/infer.h"
#include "graph/op_traits.h"

namespace grapnel {

absl::StatusOr<std::vector<Facts>> InferComposite(const op::Composite& composite,
                                                  const Operands& in) {
  if (!composite.steps || composite.steps->empty() || composite.steps->size() > kMaxBodySteps)
    return Invalid("a composite needs 1 to ", kMaxBodySteps, " steps");
  std::vector<Facts> values;
  values.reserve(in.size() + composite.steps->size());
  for (int i = 0; i < in.size(); ++i) values.push_back(in[i]);
  for (const CompositeStep& step : *composite.steps) {
    if (!Holds<op::Unary, op::Binary, op::Affine, op::Conv, op::MatMul, op::Reduce, op::Select,
               op::Softmax, op::Transpose, op::Quantize, op::Dequantize, op::Cast, op::Slice,
               op::Concat, op::Reshape, op::Experts>(step.op))
      return Invalid("a composite cannot hold ", OpName(step.op));
    Operands operands;
    for (int64_t position : step.operands) {
      if (position < 0 || position >= std::ssize(values))
        return Invalid("a step reads a value that does not precede it");
      operands.push_back(values[position]);
    }
    ASSIGN_OR_RETURN(const std::vector<Facts> out, Infer(step.op, operands));
    if (out.size() > 1) return Invalid("a step of a composite has one result");
    values.push_back({out[0].type});
  }
  return values;
}

CompositeCall MakeComposite(CompositeKind kind, const std::vector<Node*>& nodes) {
  std::vector<Value*> operands;
  for (const Node* node : nodes) {
    for (Value* value : node->inputs()) {
      if (std::ranges::count(nodes, value->node()) + std::ranges::count(operands, value) == 0)
        operands.push_back(value);
    }
  }
  std::vector<Value*> values = operands;
  auto steps = std::make_shared<std::vector<CompositeStep>>();
  for (const Node* node : nodes) {
    CompositeStep& step = steps->emplace_back(node->op());
    for (Value* value : node->inputs())
      step.operands.push_back(std::ranges::find(values, value) - values.begin());
    values.push_back(node->output());
  }
  return {{kind, std::move(steps)}, std::move(operands)};
}

}  // namespace grapnel
