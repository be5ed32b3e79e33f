#include "kernels/cuda/task.h"

#include "base/status.h"
#include "graph/composite.h"
#include "kernels/cuda/prepare.h"
#include "kernels/cuda/routes.h"

namespace grapnel::cuda {

void WriteOwn(const Task& task, Recipe& recipe) {
  if (Holds<op::MatMul>(task.op)) return WriteDirectMatMul(task, recipe);
  if (IsProduct(task.op)) return WriteDirectConvolution(task, recipe);
  if (const auto* composite = std::get_if<op::Composite>(&task.op)) {
    if (WriteRowNorm(task, recipe) || WriteChain(task, *composite->steps, recipe)) return;
    const absl::Status status = ForEachStep(task, recipe, [&](const Task& step) {
      WriteOwn(step, recipe);
      return absl::OkStatus();
    });
    if (!status.ok()) recipe.Refuse(status.message());
    return;
  }
  if (!WriteIndexing(task, recipe) && !WriteMovement(task, recipe) &&
      !WriteElementwise(task, recipe) && !WriteReduction(task, recipe) &&
      !WriteWindow(task, recipe))
    recipe.Refuse("no GPU kernel takes it");
}

absl::Status ForEachStep(const Task& task, Recipe& recipe,
                         absl::FunctionRef<absl::Status(const Task&)> write) {
  const auto& composite = std::get<op::Composite>(task.op);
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
