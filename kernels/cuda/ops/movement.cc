#include "base/overloaded.h"
#include "kernels/cuda/task.h"
#include "plan/ops/op_geometry.h"

namespace grapnel::cuda {
namespace {

struct MovementWriters {
  const Task& task;
  Recipe& recipe;

  bool Join(size_t parts, int64_t given_axis, bool adds_axis) const {
    const int axis = *ResolveAxis(given_axis, task.out[0].shape.rank());
    StridedView target = StridedView::Dense(task.OutSizes());
    std::vector<Recipe::ViewCopy> copies;
    for (size_t part = 0; part < parts; ++part) {
      target.dims[axis] = adds_axis ? 1 : task.InSizes(part)[axis];
      copies.push_back({task.Out(), target, task.In(part), StridedView::Dense(target.dims)});
      target.offset += target.dims[axis] * target.strides[axis];
    }
    recipe.CopyViews(copies);
    return true;
  }

  bool operator()(const op::Concat&) const {
    return Join(task.in.size() - 1, task.in.back().KnownInts()->front(), false);
  }
  bool operator()(const op::Pack& pack) const { return Join(task.in.size(), pack.axis, true); }
  bool operator()(const op::Pad& pad) const {
    recipe.PadView(task.Out(), task.In(0), StridedView::Dense(task.InSizes(0)),
                   *task.in[1].KnownInts(), pad.mode, task.In(task.in.size() == 3 ? 2 : -1));
    return true;
  }
  bool operator()(const op::Patches&) const {
    const Geometry geometry = GeometryOf(task.op, task.in, task.out);
    recipe.Launch(Patches{SlidingOf(geometry)}, task.Elements(), {task.Out(), task.In(0)});
    return true;
  }
  bool operator()(const op::Cast&) const {
    const StridedView flat = StridedView::Dense({task.Elements()});
    recipe.CopyView(task.Out(), flat, task.In(0), flat);
    return true;
  }
  bool operator()(const op::Select& select) const {
    const Ints dims = task.OutSizes();
    Ints condition = task.InSizes(0);
    if (!select.broadcasts) condition.resize(dims.size(), 1);
    recipe.Launch(Select{recipe.WalkOf({StridedView::Broadcasting(condition, dims),
                                        StridedView::Broadcasting(task.InSizes(1), dims),
                                        StridedView::Broadcasting(task.InSizes(2), dims)})},
                  task.Elements(), {task.Out(), task.In(0), task.In(1), task.In(2)});
    return true;
  }
};

}  // namespace

bool WriteMovement(const Task& task, Recipe& recipe) {
  const std::optional<Rearrangement> moved = AsRearrangement(task.op, Operands(task.in), task.out);
  if (!moved) return VisitIfHandled<bool>(MovementWriters{task, recipe}, task.op).value_or(false);
  std::vector<Recipe::ViewCopy> copies;
  for (int i = 0; i < moved->outputs.size(); ++i) {
    const StridedView& view = moved->outputs[i];
    copies.push_back({task.Out(i), StridedView::Dense(view.dims), task.In(moved->source), view});
  }
  recipe.CopyViews(copies);
  return true;
}

}  // namespace grapnel::cuda
