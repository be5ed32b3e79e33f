#include "absl/strings/str_cat.h"
#include "base/overloaded.h"
#include "kernels/cuda/task.h"

// Ops that compute or follow indices.

namespace grapnel::cuda {
namespace {

struct IndexingWriters {
  const Task& task;
  Recipe& recipe;

  bool Pick(const StridedView& indices, const StridedView& others, int axis, bool wraps) const {
    const Ints dims = task.InSizes(0);
    recipe.fault_message = absl::StrCat("an index is outside an axis of ", dims[axis]);
    recipe.Launch(Gather{recipe.WalkOf({indices, others}), static_cast<int>(dims[axis]),
                         static_cast<int>(Product(dims, axis + 1)), wraps},
                  task.Elements(), {task.Out(), task.In(0), task.In(1), {Slot::kFault}});
    return true;
  }

  bool operator()(const op::Gather& gather) const {
    const Ints dims = task.InSizes(0);
    const int64_t given = task.in[2].KnownInts()->front();
    const int axis = *ResolveAxis(given == 0 ? gather.batch_dims : given, dims.size());
    const int64_t outer = Product(dims, gather.batch_dims, axis), inner = Product(dims, axis + 1),
                  picks = Product(task.InSizes(1), gather.batch_dims), slab = dims[axis] * inner;
    const Ints result = {Product(dims, 0, gather.batch_dims), outer, picks, inner};
    return Pick({result, {picks, 0, 1, 0}}, {result, {outer * slab, slab, 0, 1}}, axis,
                gather.wraps);
  }
  bool operator()(const op::GatherElements& gather) const {
    const int axis = *ResolveAxis(gather.axis, task.InSizes(0).size());
    StridedView others{task.OutSizes(), StridesOf(task.InSizes(0))};
    others.strides[axis] = 0;
    return Pick(StridedView::Dense(others.dims), others, axis, /*wraps=*/true);
  }
  bool operator()(const op::Cast& cast) const {
    if (IsFloat(cast.to)) return false;
    recipe.Launch(IntegerCast{cast.to == DType::kBool}, task.Elements(), {task.Out(), task.In(0)});
    return true;
  }
  bool operator()(const op::Binary& binary) const {
    if (!IsIndex(task.in[0].dtype())) return false;
    using enum BinaryKind;
    const bool divides =
        binary.kind == kDiv || binary.kind == kFloorDiv || binary.kind == kFloorMod;
    if (divides) recipe.fault_message = "an integer is divided by zero";
    recipe.Launch(
        IntegerBinary{recipe.WalkOf({StridedView::Broadcasting(task.InSizes(0), task.OutSizes()),
                                     StridedView::Broadcasting(task.InSizes(1), task.OutSizes())}),
                      binary.kind},
        task.Elements(),
        {task.Out(), task.In(0), task.In(1), divides ? Slot{Slot::kFault} : Slot()});
    return true;
  }
  bool operator()(const op::CumulativeSum& sum) const {
    const Ints dims = task.OutSizes();
    const int axis = *ResolveAxis(task.in[1].KnownInts()->front(), dims.size());
    recipe.Launch(
        IntegerScan{static_cast<int>(dims[axis]), static_cast<int>(Product(dims, axis + 1)),
                    sum.exclusive, sum.reverse},
        task.Elements() / dims[axis], {task.Out(), task.In(0)});
    return true;
  }
};

}  // namespace

bool WriteIndexing(const Task& task, Recipe& recipe) {
  return VisitIfHandled<bool>(IndexingWriters{task, recipe}, task.op).value_or(false);
}

}  // namespace grapnel::cuda
