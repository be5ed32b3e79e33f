#include "base/overloaded.h"
#include "kernels/cuda/task.h"
#include "plan/ops/op_geometry.h"

namespace grapnel::cuda {
namespace {

struct WindowWriters {
  const Task& task;
  Recipe& recipe;

  float LowestFinite() const {
    constexpr float kLargestHalf = 65504;
    return task.in[0].dtype() == DType::kF16 ? -kLargestHalf : -FLT_MAX;
  }

  Sliding sliding() const { return SlidingOf(GeometryOf(task.op, task.in, task.out)); }

  bool is_wide() const { return recipe.allows_fast && task.Channels() % kWide == 0; }

  template <template <int> typename Kernel>
  void LaunchOnLanes(int64_t elements, std::vector<Slot> slots, auto... fields) const {
    recipe.Launch(is_wide() ? OwnKernel(Kernel<kWide>{fields...}) : Kernel<1>{fields...},
                  elements / (is_wide() ? kWide : 1), std::move(slots));
  }

  bool RouteToLargest(const Sliding& window, Slot w, bool of_filter) const {
    const int64_t count = Product(task.InSizes(2));
    const Slot winners = recipe.Temporary(count, Element::kI32);
    LaunchOnLanes<Largest>(count, {winners, task.In(0), w}, window, LowestFinite(),
                           of_filter ? Winner::kTap : Winner::kPixel);
    if (!of_filter) {
      LaunchOnLanes<RouteToPixels>(task.Elements(), {task.Out(), task.In(2), winners}, window);
      return true;
    }
    const int parts = PartsFor(window.output_pixels());
    const Slot sums = recipe.Temporary(parts * task.Elements());
    recipe.Launch(RouteToTaps{window.output_pixels(), parts, window.taps(), window.in_channels},
                  parts * task.Elements(), {sums, task.In(2), winners});
    WriteReduce(task.Out(), sums, ReduceKind::kSum, {1, parts, task.Elements()}, recipe);
    return true;
  }

  bool operator()(const op::Pool& pool) const {
    LaunchOnLanes<Pool>(task.Elements(), {task.Out(), task.In(0)}, sliding(), pool.average);
    return true;
  }
  bool operator()(const op::PoolGrad& grad) const {
    const Sliding window = sliding();
    if (!grad.average) return RouteToLargest(window, {}, false);
    recipe.Launch(AveragePoolGrad{window}, task.Elements(), {task.Out(), task.In(1)});
    return true;
  }
  bool operator()(const op::Dilation&) const {
    LaunchOnLanes<Largest>(task.Elements(), {task.Out(), task.In(0), task.In(1)}, sliding(),
                           LowestFinite(), Winner::kValue);
    return true;
  }
  bool operator()(const op::DilationGrad& grad) const {
    return RouteToLargest(sliding(), task.In(1), grad.of_filter);
  }
};

}  // namespace

Sliding SlidingOf(const Geometry& geometry) {
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const auto axis = [&](const Geometry::Axis& wide) -> Sliding::Axis {
    return {narrow(wide.input),  narrow(wide.output),   narrow(wide.size),
            narrow(wide.stride), narrow(wide.dilation), narrow(wide.before)};
  };
  const auto& [z, y, x] = geometry.axes;
  return {axis(z),
          axis(y),
          axis(x),
          narrow(geometry.batch),
          narrow(geometry.in_channels),
          narrow(geometry.out_channels),
          narrow(geometry.groups)};
}

bool WriteWindow(const Task& task, Recipe& recipe) {
  return VisitIfHandled<bool>(WindowWriters{task, recipe}, task.op).has_value();
}

}  // namespace grapnel::cuda
