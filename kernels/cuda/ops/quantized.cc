#include <algorithm>

#include "base/overloaded.h"
#include "base/status.h"
#include "graph/addressing/granules.h"
#include "graph/composite.h"
#include "kernels/cuda/prepare.h"
#include "plan/ops/quantized_products.h"

namespace grapnel::cuda {
namespace {

Granule GranuleOf(const Task& task, const Granularity& granularity, int operand) {
  const Ints dims = task.InSizes(0);
  const int count = static_cast<int>(Product(task.InSizes(operand)));
  if (count == 1) return {};
  const int axis = *ResolveAxis(granularity.axis, static_cast<int>(dims.size()));
  return {count, static_cast<int>(Product(dims, axis + 1))};
}

struct QuantizationWriters {
  const Task& task;
  Recipe& recipe;

  bool Launch(const PlainKernel& kernel) const {
    recipe.Launch(kernel, task.Elements(), {task.Out(), task.In(0), task.In(1), task.In(2)});
    return true;
  }
  bool operator()(const op::Quantize& quantize) const {
    const auto [least, greatest] = QuantizedRange(task.out[0].dtype);
    return Launch(Quantize{GranuleOf(task, quantize.granularity, 1),
                           GranuleOf(task, quantize.granularity, 2), static_cast<float>(least),
                           static_cast<float>(greatest)});
  }
  bool operator()(const op::Dequantize& dequantize) const {
    return Launch(Dequantize{GranuleOf(task, dequantize.granularity, 1),
                             GranuleOf(task, dequantize.granularity, 2)});
  }
};

// Gives the product of the dequantized factors, in floats and without its epilogue.
absl::StatusOr<Slot> WriteByteProduct(const Task& task, const IntegerPlan& plan, Recipe& recipe,
                                      StepWriter write) {
  const int64_t rows = plan.rows(), depth = plan.depth(), columns = plan.columns();
  Slot x = task.In(plan.x.values);
  const int shift = x.element == Element::kU8 ? kUnsignedShift : 0;
  if (shift != 0) {
    const Slot shifted = recipe.Temporary(rows * depth, Element::kI8);
    recipe.Launch(ToSignedBytes{}, rows * depth, {shifted, std::exchange(x, shifted)});
  }
  // Tensor cores take bytes only where both factors have the depth innermost.
  StridedView by_column = StridedView::Dense(task.InSizes(plan.w.values));
  if (!plan.filter_is_transposed) by_column = by_column.Permuted({1, 0});
  const Slot w = recipe.Staged(task.In(plan.w.values), by_column, Element::kI8);
  const Slot weight_sums = recipe.Temporary(columns, Element::kI32, w.constant);
  recipe.Launch(ByteSums{static_cast<int>(depth)}, columns, {weight_sums, w});

  const Slot sums = recipe.Temporary(rows * columns, Element::kI32),
             reals = recipe.Temporary(rows * columns);
  RETURN_IF_ERROR(
      write({{.op = op::MatMul{.matrices = true, .transpose_b = true},
              .in = {{{DType::kI8, Ints{rows, depth}}}, {{DType::kI8, Ints{columns, depth}}}},
              .out = {{DType::kI32, Ints{rows, columns}}}},
             {x, w},
             {sums},
             task.math}));
  const Granule weight_scales{static_cast<int>(Product(task.InSizes(plan.w.scale)))};
  recipe.Launch(ScaleByteProducts{static_cast<int>(columns), shift, weight_scales}, rows * columns,
                {reals, sums, weight_sums, task.In(plan.x.zero), task.In(plan.x.scale),
                 task.In(plan.w.scale)});
  return reals;
}

}  // namespace

bool WriteQuantization(const Task& task, Recipe& recipe) {
  return VisitIfHandled<bool>(QuantizationWriters{task, recipe}, task.op).has_value();
}

absl::Status WriteIntegerProduct(const Task& task, Recipe& recipe, StepWriter write) {
  const auto& composite = std::get<op::Composite>(task.op);
  const std::vector<CompositeStep>& steps = *composite.steps;
  ASSIGN_OR_RETURN(const std::vector<Facts> values, InferComposite(composite, Operands(task.in)));
  // The factors are dequantized only if something else reads them, such as a residual sum.
  std::vector<bool> is_read(values.size());
  is_read.back() = true;
  for (const CompositeStep& step : steps) {
    for (size_t i = Holds<op::MatMul>(step.op) ? 2 : 0; i < step.operands.size(); ++i)
      is_read[step.operands[i]] = true;
  }
  std::vector<Slot> slots = task.operands;
  for (const CompositeStep& step : steps) {
    const size_t position = slots.size();
    const Type& type = values[position].type;
    slots.emplace_back();
    if (!is_read[position]) continue;
    slots.back() = &step == &steps.back()
                       ? task.Out()
                       : recipe.Temporary(Product(type.shape.sizes()), ElementOf(type.dtype));
    const Task inner{{.op = step.op, .in = OperandsOf(step, values), .out = {type}},
                     OperandsOf(step, slots),
                     {slots.back()},
                     task.math};
    if (!Holds<op::MatMul>(step.op)) {
      RETURN_IF_ERROR(write(inner));
      continue;
    }
    ASSIGN_OR_RETURN(const Slot core,
                     WriteByteProduct(task, *IntegerPlan::Of(task.op, task.in), recipe, write));
    WriteEpilogue(inner, core, recipe);
  }
  return absl::OkStatus();
}

}  // namespace grapnel::cuda
