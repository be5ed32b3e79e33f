#include "kernels/cuda/prepare.h"

#include "base/status.h"
#include "plan/conversion.h"

namespace grapnel::cuda {
namespace {

absl::Status WriteConverted(const Task& task, Tuner& tuner, Recipe& recipe) {
  const Conversion conversion = *ConversionOf(task.op, task.in, task.out, /*widens=*/false);
  Task inner = task;
  inner.op = conversion.op, inner.in = conversion.in, inner.out = conversion.out;
  for (const auto& [i, permutation, view] : conversion.operands) {
    inner.operands[i] = recipe.Staged(task.In(i), view, task.In(i).element);
    inner.in[i].constant.reset();
  }
  for (const auto& [i, permutation, view] : conversion.outputs)
    inner.outputs[i] = recipe.Temporary(task.Elements(i), task.Out(i).element);
  RETURN_IF_ERROR(tuner.Write(inner, recipe));
  for (const auto& [i, permutation, view] : conversion.outputs)
    recipe.CopyView(task.Out(i), view, inner.Out(i), StridedView::Dense(view.dims));
  return absl::OkStatus();
}

}  // namespace

Element ElementOf(DType dtype) {
  if (dtype == DType::kF32) return Element::kF32;
  if (dtype == DType::kF16) return Element::kF16;
  if (dtype == DType::kBool || dtype == DType::kU8) return Element::kU8;
  if (SizeOf(dtype) <= 2) return SizeOf(dtype) == 1 ? Element::kI8 : Element::kI16;
  return SizeOf(dtype) == 4 ? Element::kI32 : Element::kI64;
}

absl::StatusOr<Recipe> Prepare(const Task& task, Tuner& tuner) {
  Recipe recipe;
  RETURN_IF_ERROR(task.kernel.converts ? WriteConverted(task, tuner, recipe)
                                       : tuner.Write(task, recipe));
  RETURN_IF_ERROR(recipe.status());
  return recipe;
}

}  // namespace grapnel::cuda
