#include <algorithm>

#include "absl/strings/str_cat.h"
#include "graph/op_traits.h"
#include "kernels/cuda/routes.h"
#include "plan/ops/op_geometry.h"

namespace grapnel::cuda {
namespace {

ConvCall::Direction DirectionOf(const Task& task) {
  if (Holds<op::Conv>(task.op)) return ConvCall::kForward;
  return Holds<op::ConvBackpropInput>(task.op) ? ConvCall::kInputGradient
                                               : ConvCall::kFilterGradient;
}

// Calls `write` with the same forward convolution on images that all have the given layout.
void InLayout(const Task& task, bool channels_first, Recipe& recipe,
              absl::FunctionRef<void(const Task&)> write) {
  const auto transpose = [&](Slot to, Slot from, const Ints& dims) {
    const StridedView last = StridedView::Dense(dims);
    const StridedView first =
        ChannelsLastView({dims[0], dims[3], dims[1], dims[2]}, Layout::kChannelsFirst);
    recipe.CopyView(to, to.channels_first ? first : last, from, from.channels_first ? first : last);
  };
  const auto temporary = [&](const Ints& dims, Slot like) {
    Slot slot = recipe.Temporary(Product(dims), like.element, like.constant);
    slot.channels_first = channels_first;
    return slot;
  };
  Task inner = task;
  const int side = LocateEpilogue(task.op, task.in.size()).side;
  for (const int i : {0, side >= 0 && task.InSizes(side) == task.OutSizes() ? side : -1}) {
    if (i < 0 || task.In(i).channels_first == channels_first) continue;
    inner.operands[i] = temporary(task.InSizes(i), task.In(i));
    transpose(inner.In(i), task.In(i), task.InSizes(i));
  }
  const bool moves_result = task.Out().channels_first != channels_first;
  if (moves_result) inner.outputs[0] = temporary(task.OutSizes(), task.Out());
  write(inner);
  if (moves_result) transpose(task.Out(), inner.Out(), task.OutSizes());
}

// A convolution as cuDNN sees it. Our x and w are each the call's with margins taken off.
class Framing {
 public:
  // Most engines pad both sides alike, and tensor cores read whole vectors of channels. With
  // `padded`, a copy of x provides both.
  Framing(const Task& task, bool padded, bool channels_first) {
    const Geometry geometry = GeometryOf(task.op, task.in, task.out);
    const Element element = ProductElement(task);
    call_.direction = DirectionOf(task);
    call_.allows_tf32 = task.math.precision != Precision::kFp32;
    call_.allows_winograd = task.math.winograd;
    const int64_t extra_channels = padded && geometry.groups == 1 && !channels_first
                                       ? -geometry.in_channels & (16 / BytesOf(element) - 1)
                                       : 0;
    const int64_t inputs = geometry.in_channels / geometry.groups;
    Ints x = {geometry.batch, geometry.in_channels + extra_channels};
    Ints w = {geometry.out_channels, inputs + extra_channels};
    Ints y = {geometry.batch, geometry.out_channels};
    image_ = {geometry.batch};
    image_pads_ = {0, 0};
    // cuDNN has no convolution over one axis, so that gains a leading axis of size 1.
    for (size_t i = geometry.rank == 3 ? 0 : 1; i < 3; ++i) {
      const Geometry::Axis& axis = geometry.axes[i];
      const int64_t even = std::min(axis.before, axis.after);
      call_.before.push_back(padded ? even : axis.before);
      call_.after.push_back(padded ? even : axis.after);
      call_.strides.push_back(axis.stride);
      call_.dilations.push_back(axis.dilation);
      image_.push_back(axis.input);
      image_pads_.insert(image_pads_.end(),
                         {axis.before - call_.before.back(), axis.after - call_.after.back()});
      x.push_back(axis.input + image_pads_.end()[-2] + image_pads_.back());
      w.push_back(axis.size);
      y.push_back(axis.output);
    }
    image_.insert(channels_first ? image_.begin() + 1 : image_.end(), geometry.in_channels);
    image_pads_.insert(channels_first ? image_pads_.begin() + 2 : image_pads_.end(),
                       {0, extra_channels});
    filter_ = StridedView::Dense({geometry.taps(), inputs, geometry.out_channels})
                  .Permuted(channels_first ? Ints{2, 1, 0} : Ints{2, 0, 1});
    filter_pads_ = {0, 0, 0, 0, 0, extra_channels};
    const auto layout = [&](const Ints& dims, Element type) {
      return channels_first ? TensorLayout::RowMajor(dims, type)
                            : TensorLayout::ChannelsLast(dims, type);
    };
    call_.x = layout(x, element);
    call_.w = layout(w, element);
    call_.y = layout(y, element == Element::kI8 ? Element::kF32 : element);
  }

  bool has_margins() const { return std::ranges::max(image_pads_) > 0; }
  ConvCall& call() { return call_; }

  void Write(const Task& task, const Engine& engine, bool fused, Recipe& recipe) const {
    const Element element = call_.x.element, result_element = call_.result().element;
    const auto x = [&] {
      return recipe.Staged(task.In(0), StridedView::Dense(image_), element, image_pads_);
    };
    const auto w = [&] { return recipe.Staged(task.In(1), filter_, element, filter_pads_); };
    const auto dy = [&] {
      return recipe.Staged(task.In(2), StridedView::Dense(task.InSizes(2)), element);
    };
    const bool of_filter = call_.direction == ConvCall::kFilterGradient;
    const bool is_cropped =
        of_filter || (call_.direction == ConvCall::kInputGradient && has_margins());
    // A filter's gradient is transposed anyway, which converts it too.
    const Slot core = of_filter ? task.Out() : CoreSlot(task, result_element, recipe);
    const Slot result =
        is_cropped ? recipe.Temporary(Product(call_.result().dims), result_element) : core;
    WriteCall(task, engine, fused,
              {result, call_.direction == ConvCall::kForward ? x() : dy(), of_filter ? x() : w()},
              recipe);
    if (of_filter) {
      recipe.CopyView(core, filter_, result, Inside(filter_.dims, filter_pads_));
    } else if (is_cropped) {
      recipe.CopyView(core, StridedView::Dense(image_), result, Inside(image_, image_pads_));
    }
    FinishProduct(task, core, fused, recipe);
  }

 private:
  // Where a tensor lies within its padded copy.
  static StridedView Inside(const Ints& dims, const Ints& pads) {
    Ints padded = dims;
    for (size_t i = 0; i < pads.size(); ++i) padded[i / 2] += pads[i];
    StridedView view{dims, StridesOf(padded)};
    for (size_t axis = 0; axis < dims.size(); ++axis)
      view.offset += pads[2 * axis] * view.strides[axis];
    return view;
  }

  ConvCall call_;
  Ints image_, image_pads_;
  StridedView filter_;  // Our HWIO filter in cuDNN's order.
  Ints filter_pads_;
};

void AddRoutes(const Task& task, bool channels_first, std::vector<Route>& routes) {
  const std::optional<LibraryEpilogue> epilogue = FusibleEpilogue(task);
  for (const bool padded : {false, true}) {
    for (const bool fused : {true, false}) {
      Framing framing(task, padded, channels_first);
      if (padded && !framing.has_margins()) continue;
      // A padded input gradient is cropped before its epilogue.
      if (fused && (!epilogue || (padded && !Holds<op::Conv>(task.op)))) continue;
      if (fused) framing.call().epilogue = *epilogue;
      routes.push_back(
          {absl::StrCat("cudnn", channels_first ? " channels first" : "", padded ? " padded" : "",
                        fused ? " fused" : ""),
           framing.call(), [=](const Task& placed, const Engine& engine, Recipe& recipe) {
             InLayout(placed, channels_first, recipe,
                      [&](const Task& inner) { framing.Write(inner, engine, fused, recipe); });
           }});
    }
  }
}

void WriteDirectChannelsLast(const Task& task, Recipe& recipe) {
  const Sliding window = SlidingOf(GeometryOf(task.op, task.in, task.out));
  const Slot core =
      IsFused(task.op) && task.out.size() == 1 ? CoreSlot(task, Element::kF32, recipe) : task.Out();
  if (task.out[0].dtype == DType::kQI8) {
    recipe.Launch(DirectConv<int>{window}, task.Elements(), {core, task.In(0), task.In(1)});
  } else if (DirectionOf(task) == ConvCall::kForward) {
    recipe.Launch(DirectConv<float>{window}, task.Elements(), {core, task.In(0), task.In(1)});
  } else if (DirectionOf(task) == ConvCall::kInputGradient) {
    recipe.Launch(DirectInputGradient{window}, task.Elements(), {core, task.In(2), task.In(1)});
  } else {
    constexpr int64_t kMostPartialSums = 1 << 23;
    const int parts = std::clamp<int64_t>(kMostPartialSums / task.Elements(), 1,
                                          PartsFor(window.output_pixels()));
    const Slot sums = recipe.Temporary(parts * task.Elements());
    recipe.Launch(DirectFilterGradient{window, parts}, parts * task.Elements(),
                  {sums, task.In(2), task.In(0)});
    WriteReduce(core, sums, ReduceKind::kSum, {1, parts, task.Elements()}, recipe);
  }
  FinishProduct(task, core, /*fused=*/false, recipe);
}

}  // namespace

std::vector<Route> ConvolutionRoutes(const Task& task) {
  std::vector<Route> routes;
  if (task.Out().channels_first || std::ranges::any_of(task.operands, &Slot::channels_first))
    AddRoutes(task, /*channels_first=*/true, routes);
  AddRoutes(task, /*channels_first=*/false, routes);
  return routes;
}

void WriteDirectConvolution(const Task& task, Recipe& recipe) {
  InLayout(task, /*channels_first=*/false, recipe,
           [&](const Task& inner) { WriteDirectChannelsLast(inner, recipe); });
}

}  // namespace grapnel::cuda
