// What detectors and spatial transformers hold, and windows whose taps are addressed one by one.
#include "base/enum_names.h"
#include "formats/onnx/call.h"
#include "graph/addressing/geometry.h"

namespace grapnel::onnx {
namespace {

Results NonMaxSuppression(Call& call) {
  const op::NonMaxSuppression op{{}, call.Int("center_point_box", 0) != 0};
  Values operands = {call.In(0), call.In(1), call.In(2, DType::kI64, 0),
                     call.In(3, DType::kF32, 0)};
  if (call[4] != nullptr) operands.push_back(call[4]);
  return call.Give(op, operands);
}

Results GridSample(Call& call) {
  const std::string mode = call.Text("mode", "linear"),
                    padding = call.Text("padding_mode", "zeros");
  const std::optional<Sampling> sampling =
      EnumNamed<Sampling>(mode.substr(mode.starts_with("bi") ? 2 : 0));
  const std::optional<Border> border = padding == "border"       ? Border::kEdge
                                       : padding == "reflection" ? Border::kMirror
                                                                 : EnumNamed<Border>(padding);
  if (!sampling || !border) return Unsupported("this mode");
  return Enclosed(2, op::GridSample{*sampling, *border, call.Int("align_corners", 0) != 0})
      .read(call);
}

// (theta [batch, axes, axes + 1], the image's sizes) -> each pixel's point, times theta
Results AffineGrid(Call& call) {
  const Dim count = call.shape(1).elements();
  if (count != 4 && count != 5) return Unsupported("the rank of its image is unknown");
  const int axes = static_cast<int>(count.value()) - 2;
  const bool aligns = call.Int("align_corners", 0) != 0;
  // Runtimes place a single pixel differently between the corners.
  if (aligns) call.DisputeValues();
  Expr theta = call.In(0);
  for (int i = 0; i < axes; ++i) theta = theta.ExpandDims(1);
  Expr grid = theta.Gather(axes, -1);
  for (int axis = 0; axis < axes; ++axis) {
    const Expr size = call.In(1).Gather(2 + axis), pixels = size.As(call.dtype()),
               twice = call.Iota(size).As(call.dtype()) * 2;
    const Expr coordinate = (aligns ? twice / (pixels - 1).AtLeast(1) : (twice + 1) / pixels) - 1;
    grid = grid + coordinate.Along(1 + axis, axes + 2) * theta.Gather(axes - 1 - axis, -1);
  }
  return call.Give(grid);
}

Results RoiAlign(Call& call) {
  const bool half_pixel = call.Text("coordinate_transformation_mode",
                                    call.opset() < 16 ? "" : "half_pixel") == "half_pixel";
  const op::RoiAlign align{call.Int("output_height", 1),
                           call.Int("output_width", 1),
                           call.Int("sampling_ratio", 0),
                           call.Float("spatial_scale", 1),
                           half_pixel,
                           call.Text("mode", "avg") == "avg"};
  return Enclosed(3, align).read(call);
}

// Where the taps of a window lie along one axis of its input, padding included. The result has an
// axis for each axis of the window, and then one for each of the output.
Expr TapPositions(Call& call, const Window& window, const Ints& size, int axis, Expr outputs) {
  const int rank = window.rank();
  const int64_t before = window.pads.empty() ? 0 : window.pads[size_t{2} * axis];
  return (call.Iota(size[axis]) * window.dilations[axis] - before).Along(axis, 2 * rank) +
         (call.Iota(outputs) * window.strides[axis]).Along(rank + axis, 2 * rank);
}

// (columns [batch, channels * taps, windows], the image's sizes, the window's): each is added to
// its pixel. What falls on padding goes to one more pixel, which is then dropped.
Results ColumnsToImage(Call& call) {
  ASSIGN_OR_RETURN(const std::optional<Ints> size, call.List("block_shape", 2));
  ASSIGN_OR_RETURN(const Window window, ReadPaddedWindow(call, *size));
  const Expr x = call.In(0), sizes = call.In(1), pixels = sizes.Reduce(ReduceKind::kProd, {0});
  Expr place = call.Index(0), is_inside = call.Scalar(DType::kBool, 1);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Expr extent = sizes.Gather(axis);
    const int64_t spare = window.pads[size_t{2} * axis] + window.pads[size_t{2} * axis + 1] -
                          WindowSpan(window, axis, (*size)[axis]);
    const Expr at =
        TapPositions(call, window, *size, axis, (extent + spare) / window.strides[axis] + 1);
    place = place * extent + at, is_inside = is_inside.And(at >= 0).And(at < extent);
  }
  const Expr channels = x.Size(1) / Product(*size),
             columns = x.Reshape({x.Size(0), channels, x.Size(2) * Product(*size)});
  const Expr places = is_inside.Choose(place, pixels).Reshape({-1}).BroadcastTo(columns.Sizes());
  const Expr zeros = call.Fill(call.Join({x.Size(0), channels, pixels + 1}), call.dtype(), 0);
  return call.Give(zeros.Then(op::ScatterElements{2, Combiner::kAdd}, {places, columns})
                       .Slice(2, 0, pixels)
                       .Reshape({x.Size(0), channels, sizes}));
}

// (x, the indices of a MaxPool, [the result's sizes])
Results MaxUnpool(Call& call) {
  const Ints size = call.List("kernel_shape").value_or(Ints());
  ASSIGN_OR_RETURN(const Window window, ReadPaddedWindow(call, size));
  // The specification counts the indices in the sizes that the window implies, and pads.
  if (call[2] != nullptr) RETURN_IF_ERROR(call.Dispute("MaxUnpool to given sizes"));
  const Expr x = call.In(0);
  std::vector<Expr::Operand> implied = {x.Sizes(0, 2)};
  for (size_t axis = 0; axis < size.size(); ++axis)
    implied.emplace_back((x.Size(2 + axis) - 1) * window.strides[axis] +
                         (size[axis] - window.pads[2 * axis] - window.pads[2 * axis + 1]));
  const Expr sizes = call.Join(implied);
  Expr y = call.Fill(sizes, call.dtype(), 0)
               .Reshape({-1})
               .Then(op::ScatterElements{}, {call.In(1).Reshape({-1}), x.Reshape({-1})})
               .Reshape({sizes});
  for (int axis = 0; call[2] != nullptr && axis < window.rank() + 2; ++axis)
    y = y.Pad(axis, 0, call.In(2).Gather(axis) - y.Size(axis));
  return call.Give(y);
}

// Each tap is sampled at its own offset, and the samples are then a matrix product's columns.
Results DeformConv(Call& call) {
  enum { kImage, kFilter, kOffsets, kBias, kMask };
  call.Find("kernel_shape");
  if (!call.shape(kFilter).is_static() || call.shape(kFilter).rank() != 4)
    return Unsupported("its filter is not planar, or of unknown size");
  const Ints filter = call.shape(kFilter).sizes(), size = {filter[2], filter[3]};
  ASSIGN_OR_RETURN(const Window window, ReadPaddedWindow(call, size));
  const int64_t groups = call.Int("group", 1), fields = call.Int("offset_group", 1),
                taps = Product(size);
  if (groups < 1 || fields < 1) return Invalid("its groups must be positive");
  const Expr x = call.In(kImage), offsets = call.In(kOffsets), batch = x.Size(0),
             planes = batch * fields, outputs = offsets.Sizes(2, 4),
             pixels = offsets.Size(2) * offsets.Size(3);
  const auto coordinate = [&](int axis) {
    const Expr moved =
        offsets.Reshape({planes, size[0], size[1], 2, outputs}).Gather(axis, 3) +
        TapPositions(call, window, size, axis, offsets.Size(2 + axis)).As(call.dtype());
    return moved.Reshape({planes, taps, pixels});
  };
  const Expr grid = coordinate(1).Then(op::Pack{3}, {coordinate(0)});
  Expr samples = x.Reshape({planes, x.Size(1) / fields, x.Sizes(2, 4)})
                     .Then(op::GridSample{.in_pixels = true}, {grid});
  if (call[kMask] != nullptr) samples = samples * call.In(kMask).Reshape({planes, 1, taps, pixels});
  const Expr y = call.In(kFilter)
                     .Reshape({groups, -1, filter[1] * taps})
                     .MatMul(samples.Reshape({batch, groups, filter[1] * taps, pixels}))
                     .Reshape({batch, filter[0], outputs});
  return call.Give(call[kBias] != nullptr ? y + call.In(kBias).Along(1, 4) : y);
}

}  // namespace

// It is the first tap that is inside the image and equals the maximum.
Value* PoolIndices(Call& call, Value* pooled, const Ints& size, const Window& window) {
  const Expr y = call.Of(pooled), x = call.In(0).As(y.dtype());
  Expr place = call.Index(0), by_columns = place, pixels = call.Index(1),
       is_inside = call.Scalar(DType::kBool, 1);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Expr extent = x.Size(2 + axis),
               at = TapPositions(call, window, size, axis, y.Size(2 + axis));
    place = place * extent + at, by_columns = by_columns + at * pixels, pixels = pixels * extent;
    is_inside = is_inside.And(at >= 0).And(at < extent);
  }
  const auto by_tap = [&](Expr table) { return table.Reshape({Product(size), -1}); };
  const Expr planes = x.Size(0) * x.Size(1);
  const Expr taps = x.Reshape({planes, pixels}).Gather(by_tap(is_inside.Choose(place, 0)), 1);
  const Expr wins = taps.Equals(y.Reshape({planes, 1, taps.Size(2)})).And(by_tap(is_inside));
  const Expr best = wins.As(DType::kI32).Then(op::ArgReduce{}, {call.Index(1)});
  const Expr found = by_tap(call.Int("storage_order", 0) != 0 ? by_columns : place)
                         .Then(op::GatherElements{0}, {best});
  return (found + (call.Iota(planes) * pixels).ExpandDims(1)).Reshape({y.Sizes()});
}

void AddVisionRows(Rows& rows) {
  rows.insert({{"NonMaxSuppression", {2, NonMaxSuppression}},
               {"GridSample", {2, GridSample}},
               {"AffineGrid", {2, AffineGrid}},
               {"RoiAlign", {3, RoiAlign}},
               {"Col2Im", {3, ColumnsToImage}},
               {"MaxUnpool", {2, MaxUnpool}},
               {"DeformConv", {3, DeformConv}}});
}

}  // namespace grapnel::onnx
