#include <cmath>

#include "base/overloaded.h"
#include "base/status.h"
#include "graph/editing/backward.h"
#include "graph/standard_bodies.h"
#include "kernels/reference/families.h"
#include "kernels/reference/reference.h"

namespace grapnel::reference {
namespace {

// A fused gradient is defined as what differentiating the composite's steps gives.
Evaluated GradientOfSteps(const op::Composite& composite, const Tensors& in, const Tensor& dy,
                          const Ints& operands) {
  Graph graph;
  ArrayBuilder build(graph, "steps");
  Values given;
  for (const Tensor& tensor : in) given.push_back(build.Constant("operand", tensor));
  std::vector<bool> wanted(in.size());
  for (const int64_t operand : operands) wanted[operand] = true;
  Backward backward(build, given, {nullptr}, {build.Constant("dy", dy)}, wanted);
  backward.ThroughSteps(composite);
  RETURN_IF_ERROR(build.status());
  std::vector<Tensors> results;  // By node.
  const auto tensor_of = [&](const Value* value) {
    return results[value->node()->id()][value->index()];
  };
  for (const Node* node : graph.nodes()) {
    Tensors read;
    for (const Value* value : node->inputs()) read.push_back(tensor_of(value));
    ASSIGN_OR_RETURN(results.emplace_back(), Evaluate(node->op(), read));
  }
  Tensors gradients;
  for (const int64_t operand : operands)
    gradients.push_back(tensor_of(backward.gradients()[operand]));
  return gradients;
}

struct TrainingKernels : Call {
  Evaluated operator()(const op::NormGrad& grad) const {
    using enum NormBody::Operand;
    // The bias's values play no part, so the scale stands for it.
    return GradientOfSteps(
        NormBody{grad.centers}.ToOp(),
        {in[1], Tensor::Indices({-1}), Tensor::Scalar(in[1].dtype(), grad.epsilon), in[2], in[2]},
        in[0], {kX, kScale, kBias});
  }
  Evaluated operator()(const op::AttentionGrad& grad) const {
    using enum AttentionBody::Operand;
    return GradientOfSteps({CompositeKind::kAttention, grad.steps}, {in.begin(), in.end() - 1},
                           in.back(), {kQ, kK, kV});
  }
  Evaluated operator()(const op::Update& update) const {
    using enum op::Update::Operand;
    Reals w = in[kWeight].ToReals(), direction = in[kGradient].ToReals(), velocity, mean_square;
    if (update.states() > 0) velocity = in[kVelocity].ToReals();
    if (update.states() > 1) mean_square = in[kMeanSquare].ToReals();
    const double keep = update.momentum, keep_square = update.square_decay,
                 rate = in[kRate].FirstReal();
    const double step = update.states() > 1 ? in[kStep].FirstReal() : 0;
    for (size_t i = 0; i < w.size(); ++i) {
      const double dw = direction[i];
      if (update.rule == UpdateRule::kMomentum)
        direction[i] = velocity[i] = keep * velocity[i] + dw;
      if (update.rule == UpdateRule::kAdam) {
        velocity[i] = keep * velocity[i] + (1 - keep) * dw;
        mean_square[i] = keep_square * mean_square[i] + (1 - keep_square) * dw * dw;
        // Both averages start from zero, and these divisions make up for that.
        direction[i] =
            velocity[i] / (1 - std::pow(keep, step)) /
            (std::sqrt(mean_square[i] / (1 - std::pow(keep_square, step))) + update.epsilon);
      }
      w[i] -= rate * direction[i];
    }
    Tensors results = {Make(w)};
    if (update.states() > 0) results.push_back(Make(velocity, 1));
    if (update.states() > 1) results.push_back(Make(mean_square, 2));
    return results;
  }
};

}  // namespace

std::optional<Evaluated> Training(const Call& call) {
  return VisitIfHandled<Evaluated>(TrainingKernels{call}, call.op);
}

}  // namespace grapnel::reference
