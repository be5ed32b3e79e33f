#include "optimizers/training/updates.h"

#include "base/status.h"
#include "base/text.h"
#include "graph/editing/interface.h"

namespace grapnel {
namespace {

// As torch.nn.utils.clip_grad_norm_ has it: min(1, limit / (norm + 1e-6)).
Expr ClippingScale(ArrayBuilder& build, const std::vector<WeightAndGradient>& weights, double limit,
                   const op::Collective& all_ranks) {
  Values sums;
  for (const WeightAndGradient& trained : weights) {
    const Expr squares = build.Of(trained.gradient).As(DType::kF32).Map(UnaryKind::kSquare);
    const Expr sum = squares.ReduceAll(ReduceKind::kSum);
    sums.push_back(trained.holders == 1 ? sum : sum / trained.holders);
  }
  Expr total = build.Of(build.Add(op::AddN{}, sums));
  if (all_ranks.needs_peers()) total = total.Then(all_ranks);
  return (total.Number(limit) / (total.Map(UnaryKind::kSqrt) + 1e-6)).AtMost(1);
}

}  // namespace

absl::StatusOr<Value*> StepBoundary::AddInput(const std::string& name, const Type& type, Part part,
                                              Value* standard) {
  if (!input_names_.insert(name).second || FindInput(step_, name, /*search=*/false) != nullptr)
    return Invalid("the step needs an input named ", Quoted(name), ", and that name is taken");
  ASSIGN_OR_RETURN(const Node* node,
                   step_.Add(name, op::Input{.tensor = name, .type = type, .part = part},
                             standard != nullptr ? Values{standard} : Values()));
  return node->output();
}

absl::Status StepBoundary::Give(const std::string& name, Value* value, Part part) {
  if (!output_names_.insert(name).second)
    return Invalid("the step needs an output named ", Quoted(name), ", and that name is taken");
  return step_.Add("^" + name, op::Output{name, part}, {value}).status();
}

void StepBoundary::ReserveOutputNames() {
  for (const Node* output : step_.NodesOf<op::Output>())
    output_names_.insert(output->As<op::Output>()->tensor);
}

absl::Status AddUpdates(StepBoundary& step, const std::vector<WeightAndGradient>& weights,
                        const TrainingOptions& options, const op::Collective& all_ranks) {
  if (weights.empty()) return absl::OkStatus();
  constexpr double kDefaultRate = 1e-3;
  const op::Update update = UpdateOf(options);
  const Type number{DType::kF32, Shape::Scalar()};
  Graph& graph = step.graph();
  ASSIGN_OR_RETURN(
      Value * rate,
      step.AddInput("learning_rate", number, Part::kWeight,
                    graph.AddConstant("default_rate", Tensor::Scalar(DType::kF32, kDefaultRate))));
  Value *count = nullptr, *scale = nullptr;
  if (update.rule == UpdateRule::kAdam) {
    ASSIGN_OR_RETURN(Value * done, step.AddInput("steps", number, Part::kState));
    count = Builder(graph, "steps").Binary(BinaryKind::kAdd, done, 1.0);
    RETURN_IF_ERROR(step.Give("steps.next", count, Part::kState));
  }
  if (options.max_gradient_norm > 0) {
    ArrayBuilder build(graph, "clipping");
    scale = ClippingScale(build, weights, options.max_gradient_norm, all_ranks);
    RETURN_IF_ERROR(build.status());
  }
  for (const auto& [name, weight, gradient, holders] : weights) {
    Builder build(graph, name);
    const DType dtype = weight->dtype();
    Values operands = {weight, gradient, build.Cast(rate, dtype)};
    if (scale != nullptr)
      operands[1] = build.Binary(BinaryKind::kMul, gradient, build.Cast(scale, dtype));
    std::vector<std::string> names = {name, name + ".velocity", name + ".mean_square"};
    names.resize(1 + update.states());
    for (size_t i = 1; i < names.size(); ++i) {
      ASSIGN_OR_RETURN(operands.emplace_back(),
                       step.AddInput(names[i], weight->facts.type, Part::kState));
    }
    if (count != nullptr) operands.push_back(build.Cast(count, dtype));
    const Node* node = build.AddNode("update", update, operands);
    RETURN_IF_ERROR(build.status());
    for (size_t i = 0; i < names.size(); ++i)
      RETURN_IF_ERROR(
          step.Give(names[i] + ".next", node->output(i), i == 0 ? Part::kWeight : Part::kState));
  }
  return absl::OkStatus();
}

}  // namespace grapnel
