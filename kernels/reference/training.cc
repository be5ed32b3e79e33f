#include <algorithm>
#include <cmath>

#include "base/overloaded.h"
#include "base/status.h"
#include "graph/editing/gradient_steps.h"
#include "kernels/reference/families.h"
#include "kernels/reference/reference.h"

namespace grapnel::reference {
namespace {

struct TrainingKernels : Call {
  Evaluated operator()(const OneOf<op::NormGrad, op::AttentionGrad> auto&) const {
    std::vector<Facts> operands(in.size());
    std::ranges::transform(in, operands.begin(), Facts::Of);
    ASSIGN_OR_RETURN(const GradientSteps spelled, GradientSteps::Of(op, operands));
    std::vector<Tensors> results;  // By node.
    const auto tensors_of = [&](const std::vector<Value*>& values) {
      Tensors tensors;
      for (const Value* value : values)
        tensors.push_back(results[value->node()->id()][value->index()]);
      return tensors;
    };
    for (const Node* node : spelled.graph.nodes()) {
      const Tensors read = tensors_of(node->inputs());
      ASSIGN_OR_RETURN(results.emplace_back(), Evaluate(node->op(), read));
    }
    return tensors_of(spelled.results);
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
      w[i] = w[i] * (1 - rate * update.weight_decay) - rate * direction[i];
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
