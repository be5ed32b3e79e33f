#include "kernels/cuda/task.h"

#include "base/status.h"
#include "graph/composite.h"
#include "graph/editing/gradient_steps.h"
#include "graph/op_traits.h"
#include "kernels/cuda/prepare.h"
#include "kernels/cuda/routes.h"
#include "plan/execution_plan.h"

namespace grapnel::cuda {
namespace {

absl::Status ForEachGradientStep(const Task& task, Recipe& recipe, StepWriter write) {
  ASSIGN_OR_RETURN(const GradientSteps spelled, GradientSteps::Of(task.op, task.in));
  absl::flat_hash_map<const Value*, Slot> slots;
  for (size_t i = 0; i < task.operands.size(); ++i) slots[spelled.operands[i]] = task.operands[i];
  // The rules add numbers of their own. A longer list only gives sizes, and no kernel reads it.
  const auto slot_of = [&](const Value* value) {
    if (!slots.contains(value) && value->shape().elements() == 1) {
      const Facts& facts = value->facts;
      const double number =
          facts.constant ? *facts.KnownScalar() : static_cast<double>(facts.KnownInts()->front());
      slots[value] = recipe.Temporary(1, Element::kF32, /*constant=*/true);
      recipe.Launch(Fill{static_cast<float>(number)}, 1, {slots[value]});
    }
    return slots[value];
  };
  for (const Node* node : spelled.steps) {
    const Type& type = node->output()->facts.type;
    if (IsView(node->op())) {
      const Slot viewed = slot_of(node->input(0));
      slots[node->output()] = viewed;
      continue;
    }
    Task step{{.op = node->op(), .in = OperandFacts(*node), .out = {type}}, {}, {}, task.math};
    for (const Value* value : node->inputs()) step.operands.push_back(slot_of(value));
    step.outputs = {recipe.Temporary(step.Elements(), ElementOf(type.dtype))};
    slots[node->output()] = step.Out();
    RETURN_IF_ERROR(write(step));
  }
  for (int i = 0; i < std::ssize(task.outputs); ++i) {
    const StridedView flat = StridedView::Dense({task.Elements(i)});
    recipe.CopyView(task.Out(i), flat, slot_of(spelled.results[i]), flat);
  }
  return absl::OkStatus();
}

}  // namespace

void WriteOwn(const Task& task, Recipe& recipe) {
  if (Holds<op::MatMul>(task.op)) return WriteDirectMatMul(task, recipe);
  if (IsProduct(task.op)) return WriteDirectConvolution(task, recipe);
  if (Holds<op::Composite, op::NormGrad, op::AttentionGrad>(task.op)) {
    const auto* composite = std::get_if<op::Composite>(&task.op);
    if (WriteRowNorm(task, recipe) || WriteFewQueries(task, recipe) ||
        (composite && WriteChain(task, *composite->steps, recipe)))
      return;
    const absl::Status status = ForEachStep(task, recipe, [&](const Task& step) {
      WriteOwn(step, recipe);
      return absl::OkStatus();
    });
    if (!status.ok()) recipe.Refuse(status.message());
    return;
  }
  if (!WriteIndexing(task, recipe) && !WriteMovement(task, recipe) &&
      !WriteElementwise(task, recipe) && !WriteReduction(task, recipe) &&
      !WriteWindow(task, recipe) && !WriteQuantization(task, recipe))
    recipe.Refuse("no GPU kernel takes it");
}

absl::Status ForEachStep(const Task& task, Recipe& recipe, StepWriter write) {
  if (!Holds<op::Composite>(task.op)) return ForEachGradientStep(task, recipe, write);
  const auto& composite = std::get<op::Composite>(task.op);
  if (composite.kind == CompositeKind::kIntegerProduct)
    return WriteIntegerProduct(task, recipe, write);
  ASSIGN_OR_RETURN(const std::vector<Facts> values, InferComposite(composite, Operands(task.in)));
  std::vector<Slot> slots = task.operands;
  for (const CompositeStep& step : *composite.steps) {
    const Type& type = values[slots.size()].type;
    slots.push_back(slots.size() + 1 == values.size()
                        ? task.Out()
                        : recipe.Temporary(Product(type.shape.sizes()), ElementOf(type.dtype)));
    RETURN_IF_ERROR(write({{.op = step.op, .in = OperandsOf(step, values), .out = {type}},
                           OperandsOf(step, slots),
                           {slots.back()},
                           task.math}));
  }
  return absl::OkStatus();
}

}  // namespace grapnel::cuda
