#include <algorithm>

#include "base/overloaded.h"
#include "graph/op_traits.h"
#include "kernels/cuda/task.h"

namespace grapnel::cuda {
namespace {

struct ElementwiseWriters {
  const Task& task;
  Recipe& recipe;

  StridedView Spread(const Ints& dims) const {
    return StridedView::Broadcasting(dims, task.OutSizes());
  }

  bool Combine(BinaryKind kind, float alpha) const {
    if (WriteChain(task, {{op::Binary{kind, alpha}, {0, 1}}}, recipe)) return true;
    recipe.Launch(
        Binary{recipe.WalkOf({Spread(task.InSizes(0)), Spread(task.InSizes(1))}), kind, alpha},
        task.Elements(), {task.Out(), task.In(0), task.In(1)});
    return true;
  }

  bool operator()(const op::Unary& unary) const {
    if (WriteChain(task, {{unary, {0}}}, recipe)) return true;
    recipe.Launch(Unary{unary.kind, unary.alpha}, task.Elements(), {task.Out(), task.In(0)});
    return true;
  }
  bool operator()(const op::Binary& binary) const { return Combine(binary.kind, binary.alpha); }
  bool operator()(const op::FillLike& fill) const {
    recipe.Launch(Fill{fill.ones ? 1.0F : 0.0F}, task.Elements(), {task.Out()});
    return true;
  }
  bool operator()(const op::BiasAdd&) const { return Combine(BinaryKind::kAdd, 0); }
  bool operator()(const op::Affine&) const {
    WriteEpilogue(task, task.In(0), recipe);
    return true;
  }
  bool operator()(const op::Update& update) const {
    std::vector<Slot> slots = task.outputs;
    slots.resize(Update::kWeight);
    slots.insert(slots.end(), task.operands.begin(), task.operands.end());
    recipe.Launch(Update{update.momentum, update.square_decay, update.epsilon, update.weight_decay},
                  task.Elements(), slots);
    return true;
  }
  bool operator()(const op::AddN&) const {
    const StridedView flat = StridedView::Dense({task.Elements()});
    const int count = std::ssize(task.in);
    std::vector<CompositeStep> sums;
    for (int i = 1; i < count; ++i)
      sums.push_back({op::Binary{BinaryKind::kAdd}, {i == 1 ? 0 : count + i - 2, i}});
    if (count > 1 && WriteChain(task, sums, recipe)) return true;
    if (count == 1) recipe.CopyView(task.Out(), flat, task.In(0), flat);
    const Slot partial = recipe.Temporary(count > 2 ? task.Elements() : 0);
    for (int i = 1; i < count; ++i) {
      recipe.Launch(
          Binary{recipe.WalkOf({flat, flat}), BinaryKind::kAdd}, task.Elements(),
          {i + 1 == count ? task.Out() : partial, i == 1 ? task.In(0) : partial, task.In(i)});
    }
    return true;
  }
};

}  // namespace

Sweep SweepOf(int64_t count, int64_t groups) {
  constexpr int64_t kThreadsThatFill = 1 << 16, kMostSteps = 8;
  const int64_t steps = std::clamp<int64_t>(count / kThreadsThatFill, 1, kMostSteps);
  return {static_cast<unsigned>(count),
          static_cast<unsigned>(RoundUp(CeilDiv(count, steps), groups))};
}

template <int kLanes>
Affine<kLanes> AffineOf(const Task& task) {
  const Epilogue& epilogue = *EpilogueOf(task.op);
  const int scale = LocateEpilogue(task.op, task.in.size()).scale;
  const bool is_planar = task.Out().channels_first;
  const int64_t count = task.Elements() / kLanes,
                groups = is_planar ? task.Channels() : task.Channels() / kLanes,
                plane = is_planar ? Product(task.OutSizes(), 1, 3) / kLanes : 0;
  return {static_cast<int>(groups), epilogue.activation,
          epilogue.alpha,           scale >= 0 && Product(task.InSizes(scale)) == 1,
          epilogue.lazy_side,       epilogue.bias_last,
          static_cast<int>(plane),  SweepOf(count, is_planar ? groups * plane : groups)};
}
template Affine<1> AffineOf(const Task&);

std::vector<Slot> AffineSlots(const Task& task, Slot core, const Normalizing& norm) {
  EpilogueOperands at = LocateEpilogue(task.op, task.in.size());
  // One that does not fit has a scale of zero.
  if (at.side >= 0 && task.in[at.side].shape() != task.out[0].shape) at.side = -1;
  return {task.Out(),
          core,
          norm.offset ? norm.offset : task.In(at.bias),
          task.In(at.side),
          norm.factor ? norm.factor : task.In(at.scale),
          task.In(at.side_scale),
          norm.center};
}

void WriteEpilogue(const Task& task, Slot core, Recipe& recipe, const Normalizing& norm) {
  const auto launch = [&](const auto& kernel) {
    recipe.Launch(kernel, kernel.sweep.threads, AffineSlots(task, core, norm));
  };
  const int64_t run = task.Out().channels_first ? Product(task.OutSizes(), 1, 3) : task.Channels();
  if (recipe.allows_fast && run % kWide == 0) return launch(AffineOf<kWide>(task));
  run % 4 == 0 ? launch(AffineOf<4>(task)) : launch(AffineOf<1>(task));
}

bool WriteElementwise(const Task& task, Recipe& recipe) {
  return VisitIfHandled<bool>(ElementwiseWriters{task, recipe}, task.op).has_value();
}

}  // namespace grapnel::cuda
