// Convolutions and pools.
#include <algorithm>

#include "formats/onnx/call.h"
#include "graph/addressing/geometry.h"
#include "graph/addressing/indexing.h"

namespace grapnel::onnx {
namespace {

using enum BinaryKind;
constexpr Layout kFirst = Layout::kChannelsFirst;

void SetPads(Window& window, Ints pads) {
  const bool pads_nothing = std::ranges::count(pads, 0) == std::ssize(pads);
  window.padding = pads_nothing ? Padding::kValid : Padding::kExplicit;
  window.pads = pads_nothing ? Ints() : std::move(pads);
}

// The result is valid for a window of `size`. SAME_LOWER is left as kSame, for the caller to turn.
absl::StatusOr<Window> ReadWindow(Call& call, const Dims& size) {
  const size_t rank = size.size();
  if (rank < 1 || rank > 3) return Unsupported("a window of ", rank, " axes");
  Window window{.strides = call.List("strides").value_or(Ints(rank, 1)),
                .dilations = call.List("dilations").value_or(Ints(rank, 1)),
                .layout = kFirst};
  const Ints listed = call.List("pads").value_or(Ints(2 * rank));
  if (listed.size() != 2 * rank)
    return Invalid("pads needs ", 2 * rank, " values, not ", listed.size());
  if (std::ranges::min(listed) < 0) return Unsupported("negative pads");
  Ints pads;
  for (size_t axis = 0; axis < rank; ++axis)
    pads.insert(pads.end(), {listed[axis], listed[rank + axis]});
  const std::string rule = call.Text("auto_pad", "NOTSET");
  if (rule.starts_with("SAME_")) {
    window.padding = Padding::kSame;
  } else if (rule != "VALID") {
    SetPads(window, pads);
  }
  if (rule == "VALID" || rule.starts_with("SAME_")) window.auto_pad = rule;
  RETURN_IF_ERROR(Slide(window, Shape(), size).status());
  return window;
}

// A stride longer than the window can leave elements over at the end of an axis, and SAME's formula
// then asks for negative padding. One such element is harmless, since padding is split in whole
// halves. From two on, some runtimes start the window further in, and others at the edge.
// This gives their number on each axis, or for an unknown size the most that there can be.
absl::StatusOr<Ints> ElementsLeftOver(Call& call, const Window& window, const Dims& size) {
  ASSIGN_OR_RETURN(const ImageShape image, ImageShape::Of(call.shape(), window));
  Ints counts(size.size());
  for (size_t axis = 0; window.padding == Padding::kSame && axis < size.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const Dim input = image.spatial[axis];
    const int64_t last_step = input.known() ? (input.value() + stride - 1) % stride + 1 : stride;
    const int64_t span = size[axis].known() ? WindowSpan(window, axis, size[axis].value()) : 1;
    counts[axis] = std::max<int64_t>(last_step - span, 0);
  }
  if (std::ranges::max(counts) > 1) RETURN_IF_ERROR(call.Dispute("SAME padding that is negative"));
  return counts;
}

absl::StatusOr<Ints> KnownPads(Call& call, const Window& window, const Dims& size) {
  ASSIGN_OR_RETURN(const ImageShape image, ImageShape::Of(call.shape(), window));
  std::optional<Ints> pads = ResolvePads(window, image.spatial, size);
  if (!pads) return Unsupported("its padding depends on unknown sizes");
  for (size_t i = 0; call.Text("auto_pad", "") == "SAME_LOWER" && i < pads->size(); i += 2)
    std::swap((*pads)[i], (*pads)[i + 1]);
  return *pads;
}

absl::StatusOr<Dims> FilterSize(Call& call, int operand = 1) {
  const std::optional<Ints> stated = call.List("kernel_shape");
  const Shape& filter = call.shape(operand);
  if (filter.rank() >= 2) return Dims(filter.dims().begin() + 2, filter.dims().end());
  if (!stated) return Unsupported("the rank of its filter is unknown");
  return Shape(*stated).dims();
}

Value* WithBias(Call& call, Value* y) {
  return call[2] != nullptr ? call.Add(op::BiasAdd{kFirst}, {y, call[2]}) : y;
}

Results Conv(Call& call) {
  ASSIGN_OR_RETURN(const op::Conv conv, ReadConv(call, 1));
  return call.Give(WithBias(call, call.Add(conv, {call[0], call[1]})));
}

Results ConvTranspose(Call& call) {
  ASSIGN_OR_RETURN(const Dims filter, FilterSize(call));
  ASSIGN_OR_RETURN(Window window, ReadWindow(call, filter));
  if (!call.shape(1).is_static() || call.shape(1).rank() < 2)
    return Unsupported("the shape of its filter is unknown");
  ASSIGN_OR_RETURN(const ImageShape image, ImageShape::Of(call.shape(), window));
  const size_t rank = filter.size();
  const Ints size = *KnownValues(filter), wanted = call.List("output_shape").value_or(Ints());
  Ints extra = call.List("output_padding").value_or(Ints(rank)), pads = window.pads, growth;
  if (extra.size() != rank || (!wanted.empty() && wanted.size() < rank))
    return Invalid("its output's sizes need ", rank, " values");
  pads.resize(2 * rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t stride = window.strides[axis], span = WindowSpan(window, axis, size[axis]);
    if (extra[axis] < 0 || extra[axis] >= stride) return Unsupported("this output_padding");
    if (window.padding == Padding::kSame || !wanted.empty()) {
      int64_t total = extra[axis] + span - stride;
      if (!wanted.empty()) {
        const int64_t output = wanted[wanted.size() - rank + axis];
        if (!image.spatial[axis].known() || image.spatial[axis].value() > INT32_MAX || output < 0)
          return Unsupported("this output_shape");
        total += image.spatial[axis].value() * stride - output;
      }
      if (total <= extra[axis] - stride) return Unsupported("this output_shape");
      if (total < 0 && wanted.empty())
        RETURN_IF_ERROR(call.Dispute("SAME padding that is negative"));
      extra[axis] -= std::min<int64_t>(total, 0);
      total = std::max<int64_t>(total, 0);
      pads[2 * axis] = call.Text("auto_pad", "") == "SAME_UPPER" ? total / 2 : total - total / 2;
      pads[2 * axis + 1] = total - pads[2 * axis];
    }
    growth.push_back(extra[axis] + span - stride - pads[2 * axis] - pads[2 * axis + 1]);
  }
  SetPads(window, pads);
  Builder& build = call.Enclose();
  Value* spatial = build.Binary(
      kAdd, build.Binary(kMul, call.Sizes(call[0], 2, rank + 2), call.Indices(window.strides)),
      call.Indices(growth));
  Value* sizes = call.Join(
      {call.Sizes(call[0], 0, 1),
       call.Indices({SaturatingMul(call.shape(1)[1].value(), call.Int("group", 1))}), spatial});
  Value* weights = build.Transpose(call[1], HwioPermutation(rank + 2, FilterLayout::kOihw));
  return call.Give(
      WithBias(call, call.Add(op::ConvBackpropInput{window}, {sizes, weights, call[0]})));
}

// Rounding up can add a window that starts past the input. Runtimes leave it out, but before opset
// 22 ONNX's shape inference counts it, and refuses a model whose constants fit the real size.
absl::StatusOr<bool> MayDropLastWindow(Call& call, const Window& window, const Ints& size) {
  ASSIGN_OR_RETURN(const ImageShape image, ImageShape::Of(call.shape(), window));
  Ints pads = window.pads;
  pads.resize(2 * size.size());
  for (size_t axis = 0; axis < size.size(); ++axis) {
    // A window that ends with the padding starts `reach` before the input's end. Rounding up moves
    // it on by `stride - rest`, to the next multiple of the stride.
    const int64_t reach = WindowSpan(window, axis, size[axis]) - pads[2 * axis + 1];
    const int64_t stride = window.strides[axis];
    if (reach >= stride) continue;
    if (!image.spatial[axis].known()) return true;
    const int64_t rest =
        (image.spatial[axis].value() % stride + pads[2 * axis] % stride - reach % stride + stride) %
        stride;
    if (rest != 0 && stride - rest >= reach) return true;
  }
  return false;
}

enum class Pooling { kMax, kAverage, kNorm };

Results Pool(Call& call, Pooling pooling) {
  const bool average = pooling != Pooling::kMax, is_norm = pooling == Pooling::kNorm;
  const bool is_plain = !is_norm && !call.Gives(1) && IsFloat(call.dtype());
  const Ints size = call.List("kernel_shape").value_or(Ints());
  ASSIGN_OR_RETURN(Window window, ReadWindow(call, Shape(size).dims()));
  call.Find("storage_order");
  const bool rounds_up = call.Int("ceil_mode", 0) != 0 && window.padding != Padding::kSame;
  const bool counts_pads =
      is_norm || (call.Int("count_include_pad", 0) != 0 && window.padding != Padding::kValid);
  if (window.padding == Padding::kSame && std::ranges::max(window.dilations) > 1)
    RETURN_IF_ERROR(call.Dispute("SAME padding of a dilated pool"));
  if (rounds_up && window.auto_pad == "VALID")
    RETURN_IF_ERROR(call.Dispute("ceil_mode with VALID padding"));
  if (rounds_up && call.opset() < 22) {
    ASSIGN_OR_RETURN(const bool may_drop, MayDropLastWindow(call, window, size));
    if (may_drop) RETURN_IF_ERROR(call.Dispute("ceil_mode with a window past the input"));
  }
  ASSIGN_OR_RETURN(const Ints left_over, ElementsLeftOver(call, window, Shape(size).dims()));
  const bool is_lower = window.auto_pad == "SAME_LOWER", skips = std::ranges::max(left_over) > 1;
  if (skips && call.Gives(1)) return Unsupported("its indices under negative padding");
  if (is_plain && !rounds_up && !counts_pads && !is_lower && !skips)
    return call.Give(op::Pool{average, size, window, /*must_fit=*/true}, {call[0]});

  ASSIGN_OR_RETURN(Ints pads, KnownPads(call, window, Shape(size).dims()));
  Builder& build = call.Enclose();
  const auto p = static_cast<double>(is_norm ? call.Int("p", 2) : 1);
  Value* x = IsFloat(call.dtype()) ? call[0] : call.In(0).As(DType::kF32);
  if (is_norm) x = call.Of(x).Map(UnaryKind::kAbs).Apply(kPow, p);
  if (skips) {
    // Pools follow the formula, and start further in. Halves round as ONNX Runtime's do.
    Ints skipped(2, 0);
    for (const int64_t count : left_over) skipped.push_back((count - is_lower) / 2);
    x = call.Crop(x, call.Indices(skipped), call.Indices(Ints(skipped.size(), 0)));
  }
  Ints counted(4, 0);
  for (size_t axis = 0; axis < size.size(); ++axis) {
    // Enough to round up, but never so much that a window starts past the input.
    const int64_t more =
        rounds_up
            ? std::clamp<int64_t>(WindowSpan(window, axis, size[axis]) - 1 - pads[2 * axis + 1], 0,
                                  window.strides[axis] - 1)
            : 0;
    for (size_t side = 2 * axis; counts_pads && side < 2 * axis + 2; ++side)
      counted.push_back(std::exchange(pads[side], 0));
    // A norm is a sum, so every window must be divided by the same count.
    (is_norm ? counted.back() : pads[2 * axis + 1]) += more;
  }
  if (counts_pads)
    x = call.Add(
        op::Pad{},
        {x, build.Constant("pads",
                           Tensor::FromInts(DType::kI64, {std::ssize(counted) / 2, 2}, counted))});
  SetPads(window, pads);
  Expr y = call.Of(x).Then(op::Pool{average, size, window, /*must_fit=*/true});
  if (is_norm) y = (y * Product(size)).Apply(kPow, 1 / p);
  if (!call.Gives(1)) return call.Give(y.As(call.dtype()));
  return call.GiveAll({y.As(call.dtype()), PoolIndices(call, y, size, window)});
}

}  // namespace

absl::StatusOr<op::Conv> ReadConv(Call& call, int filter_operand) {
  ASSIGN_OR_RETURN(const Dims size, FilterSize(call, filter_operand));
  ASSIGN_OR_RETURN(Window window, ReadWindow(call, size));
  RETURN_IF_ERROR(ElementsLeftOver(call, window, size).status());
  if (call.Text("auto_pad", "") == "SAME_LOWER") {
    ASSIGN_OR_RETURN(const Ints pads, KnownPads(call, window, size));
    SetPads(window, pads);
  }
  const int64_t groups = call.Int("group", 1);
  if (groups < 1) return Invalid("group cannot be ", groups);
  return op::Conv{window, FilterLayout::kOihw, {}, groups};
}

absl::StatusOr<Window> ReadPaddedWindow(Call& call, const Ints& size) {
  ASSIGN_OR_RETURN(Window window, ReadWindow(call, Shape(size).dims()));
  if (window.padding == Padding::kSame) return Unsupported("auto_pad");
  window.pads.resize(2 * size.size());
  return window;
}

void AddWindowRows(Rows& rows) {
  rows["Conv"] = {2, Conv};
  rows["ConvTranspose"] = {2, ConvTranspose};
  rows["AveragePool"] = {1, [](Call& call) { return Pool(call, Pooling::kAverage); }};
  rows["LpPool"] = {1, [](Call& call) { return Pool(call, Pooling::kNorm); }};
  rows["MaxPool"] = {1, [](Call& call) { return Pool(call, Pooling::kMax); }};
}

}  // namespace grapnel::onnx
