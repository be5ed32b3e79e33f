#include <algorithm>

#include "formats/onnx/call.h"
#include "formats/onnx/metadata.h"
#include "formats/spelling/spellings.h"
#include "graph/addressing/indexing.h"

namespace grapnel::onnx {
namespace {

using enum BinaryKind;

Results ShapeOf(Call& call) {
  if (call.Int("start", 0) == 0 && call.Find("end") == nullptr)
    return call.Give(op::ShapeOf{DType::kI64}, {call[0]});
  call.Enclose();
  return call.Give(
      op::StridedSlice{},
      {call.Add(op::ShapeOf{DType::kI64}, {call[0]}), call.Indices({call.Int("start", 0)}),
       call.Indices({call.Int("end", kMaxRank)}), call.Indices({1})});
}

Results Flatten(Call& call) {
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  const int64_t given = call.Int("axis", 1);
  ASSIGN_OR_RETURN(const int axis, given == rank ? rank : ResolveAxis(given, rank));
  const Dim columns =
      Shape(Dims(call.shape().dims().begin() + axis, call.shape().dims().end())).elements();
  if (columns.known() && columns != 0 && call.shape().elements() != 0)
    return call.Give(op::Reshape{true}, {call[0], call.Indices({-1, columns.value()})});
  call.Enclose();
  return call.Give(call.Flatten(call[0], axis, rank));
}

Results Unsqueeze(Call& call) {
  if (call[1] != nullptr && call.shape(1) == Shape::Vector(1))
    return call.Give(op::ExpandDims{}, {call[0], call[1]});
  ASSIGN_OR_RETURN(const std::optional<Ints> axes, call.List("axes", 1));
  if (!axes) return Invalid("it has no axes");
  if (axes->size() == 1) return call.Give(op::ExpandDims{}, {call[0], call.Indices(*axes)});
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  if (axes->size() > kMaxRank) return Invalid("its rank is past the limit of ", kMaxRank);
  ASSIGN_OR_RETURN(const std::vector<bool> added, ResolveAxes(*axes, rank + axes->size()));
  call.Enclose();
  Value* y = call[0];
  for (int axis = 0; axis < std::ssize(added); ++axis) {
    if (added[axis]) y = call.Add(op::ExpandDims{}, {y, call.Index(axis)});
  }
  return call.Give(y);
}

Results Transpose(Call& call) {
  std::optional<Ints> order = call.List("perm");
  if (!order) {
    ASSIGN_OR_RETURN(const int rank, call.Rank());
    std::ranges::reverse(order.emplace(Iota(0, rank)));
  }
  return call.Give(op::Transpose{}, {call[0], call.Indices(*order)});
}

// With num_outputs, each part is the axis divided and rounded up, and the last takes what is left.
Results SplitUnevenly(Call& call, int along, int64_t count) {
  Builder& build = call.Enclose();
  Value* total = call.Sizes(call[0], along, along + 1);
  Value* each =
      build.Binary(kFloorDiv, build.Binary(kAdd, total, call.Index(count - 1)), call.Index(count));
  std::vector<Expr::Operand> sizes(count - 1, each);
  sizes.push_back(build.Binary(kSub, total, build.Binary(kMul, each, call.Index(count - 1))));
  return call.Give(op::Split{count, true}, {call[0], call.Join(sizes), call.Index(along)});
}

Results Split(Call& call) {
  const int64_t count = call.node().output_size(), given = call.Int("axis", 0);
  if (call.Find("num_outputs") != nullptr && call[1] == nullptr) {
    ASSIGN_OR_RETURN(const int rank, call.Rank());
    ASSIGN_OR_RETURN(const int along, ResolveAxis(given, rank));
    const Dim total = call.shape()[along];
    if (!total.known() || total.value() % count != 0) return SplitUnevenly(call, along, count);
  }
  Value* axis = call.Index(given);
  const std::optional<Ints> sizes = call.List("split");
  if (call[1] == nullptr && !sizes) return call.Give(op::Split{count}, {axis, call[0]});
  return call.Give(op::Split{count, true}, {call[0], sizes ? call.Indices(*sizes) : call[1], axis});
}

// A vector over all axes, from one over `axes`. `rest` gives the entry for any other.
absl::StatusOr<Value*> OverAllAxes(Call& call, Value* listed, const Ints& axes, int rank,
                                   const std::function<Value*(int)>& rest) {
  Values entries(rank);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(axes[i], rank));
    entries[axis] = call.Entries(listed, i, i + 1);
  }
  for (int axis = 0; axis < rank; ++axis)
    entries[axis] = entries[axis] != nullptr ? entries[axis] : rest(axis);
  entries.push_back(call.Index(0));
  return call.Add(op::Concat{}, entries);
}

// Going backwards to the largest integer takes nothing, but ONNX Runtime then takes everything.
bool MayEndBackwardsAtTheLargestInteger(const Call& call) {
  if (call[2] == nullptr || call[4] == nullptr) return false;
  const Dims ends = call.facts(2).Elements().value_or(Dims(1)),
             steps = call.facts(4).Elements().value_or(Dims(1));
  for (size_t i = 0; i < std::min(ends.size(), steps.size()); ++i) {
    if ((steps[i].anonymous() || steps[i].value() < 0) &&
        (ends[i].anonymous() || ends[i] == INT32_MAX || ends[i] == INT64_MAX))
      return true;
  }
  return false;
}

Results Slice(Call& call) {
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  if (MayEndBackwardsAtTheLargestInteger(call))
    RETURN_IF_ERROR(call.Dispute("a backward slice that may end at the largest integer"));
  ASSIGN_OR_RETURN(std::optional<Ints> axes, call.List("axes", 3));
  Builder& build = call.Enclose();
  // Files spell "to the end" with numbers too large to compute with.
  const auto list = [&](std::string_view name, int operand) -> Value* {
    std::optional<Ints> known =
        call[operand] != nullptr ? call.facts(operand).KnownInts() : call.List(name);
    if (!known) return call[operand] != nullptr ? build.Cast(call[operand], DType::kI64) : nullptr;
    for (int64_t& entry : *known) entry = std::clamp(entry, -kMaxElements, kMaxElements);
    return call.Indices(*known);
  };
  Value *starts = list("starts", 1), *ends = list("ends", 2), *steps = list("steps", 4);
  if (starts == nullptr || ends == nullptr) return Invalid("it lacks its starts or ends");
  const Dim count = starts->shape().elements();
  if (!axes && (!count.known() || count.value() > rank)) return Unsupported("its axes are unknown");
  if (!axes) axes = Iota(0, count.value());
  ASSIGN_OR_RETURN(const std::vector<bool> listed, ResolveAxes(*axes, rank));
  op::StridedSlice slice;
  for (int axis = 0; axis < rank; ++axis)
    slice.begin_mask = slice.end_mask |= int64_t{!listed[axis]} << axis;
  const auto one = [&](int) { return call.Indices({1}); };
  if (rank == 0) return call.Give(call[0]);
  ASSIGN_OR_RETURN(starts, OverAllAxes(call, starts, *axes, rank, one));
  ASSIGN_OR_RETURN(ends, OverAllAxes(call, ends, *axes, rank, one));
  ASSIGN_OR_RETURN(steps, OverAllAxes(call, steps, steps != nullptr ? *axes : Ints(), rank, one));
  // Going backwards, a start before the first element is the first element, where NumPy takes none.
  const std::optional<Ints> known_starts =
      build.status().ok() ? starts->facts.KnownInts() : std::nullopt;
  if (call[4] != nullptr && (!known_starts || std::ranges::any_of(*known_starts, [](int64_t start) {
        return start < -1;
      })))
    starts =
        build.Binary(kMax, starts, build.Binary(kSub, call.Index(0), call.Sizes(call[0], 0, rank)));
  return call.Give(slice, {call[0], starts, ends, steps});
}

Results Trilu(Call& call) {
  const BinaryKind keeps = call.Int("upper", 1) != 0 ? kGreaterEqual : kLessEqual;
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  if (rank < 2) return Invalid("its operand is not a matrix");
  Builder& build = call.Enclose();
  Value* diagonals = spelling::Diagonals(call.In(0));
  Value* edge = call[1] != nullptr ? build.Reshape(call[1], {}) : call.Index(0);
  return call.Give(op::Select{},
                   {build.Binary(keeps, diagonals, edge), call[0], call.Number(0, 0)});
}

Results ConstantOfShape(Call& call) {
  const ox::AttributeProto* stated = call.Find("value");
  ASSIGN_OR_RETURN(const Tensor value,
                   stated != nullptr ? ReadTensor(stated->t()) : Tensor::Scalar(DType::kF32, 0));
  return call.Give(op::Fill{}, {call[0], call.build().Constant("value", value)});
}

Results Range(Call& call) {
  return call.Give(op::Range{.counts_in_double = true, .may_be_empty = true},
                   {call[0], call[1], call[2]});
}

Results Shuffle(Call& call, bool inverse) {
  const int64_t block = call.Int("blocksize", 0);
  Builder& build = call.Enclose();
  Value* x = build.Transpose(call[0], {0, 2, 3, 1});
  if (!inverse && call.Text("mode", "DCR") == "CRD") {
    if (block < 1 || block >= 1 << 24) return Invalid("blocksize cannot be ", block);
    Value* split = call.Add(
        op::Reshape{}, {x, call.Join({call.Sizes(x, 0, 3), call.Indices({-1, block * block})})});
    x = call.ReshapeLike(build.Transpose(split, {0, 1, 2, 4, 3}), x);
  }
  return call.Give(build.Transpose(call.Add(op::DepthToSpace{block, inverse}, {x}), {0, 3, 1, 2}));
}

template <typename Enum>
absl::Status Choose(Call& call, std::string_view attribute, Enum& value,
                    std::initializer_list<std::pair<std::string_view, Enum>> choices) {
  const std::string text = call.Text(attribute, choices.begin()->first);
  const auto found = std::ranges::find(choices, text, &std::pair<std::string_view, Enum>::first);
  if (found == choices.end()) return Unsupported("this ", attribute);
  value = found->second;
  return absl::OkStatus();
}

// Where a scale gives a fractional size, the specification places the last corner by that size and
// ONNX Runtime by the rounded one. And where every size rounds to what it was, ONNX Runtime copies.
bool ScalesAreDisputed(const Shape& input, const Facts& target, Alignment alignment) {
  if (!IsFloat(target.dtype())) return false;
  if (!target.constant) return true;
  const std::vector<double> scales = target.constant->ToReals();
  bool has_fraction = false, changes_size = false;
  for (size_t axis = 0; axis < scales.size(); ++axis) {
    const Dim size = input.rank() == std::ssize(scales) ? input[axis] : Dim();
    const double scaled = scales[axis] * static_cast<double>(size.known() ? size.value() : 1);
    has_fraction |= scaled != std::floor(scaled);
    changes_size |= std::floor(scaled) != static_cast<double>(size.known() ? size.value() : 1);
  }
  return has_fraction && (alignment == Alignment::kCorners || !changes_size);
}

Results Interpolated(Call& call, const op::Interpolate& resample, Value* target) {
  RETURN_IF_ERROR(call.build().status());
  if (ScalesAreDisputed(call.shape(), target->facts, resample.alignment)) call.DisputeValues();
  return call.Give(resample, {call[0], target});
}

Results Resize(Call& call) {
  op::Interpolate resample{.alignment = Alignment::kOrigins, .rounding = Rounding::kUpIfShrinking};
  RETURN_IF_ERROR(Choose(call, "mode", resample.sampling,
                         {{"nearest", Sampling::kNearest},
                          {"linear", Sampling::kLinear},
                          {"cubic", Sampling::kCubic}}));
  Builder& build = call.Enclose();
  if (call.opset() < 11) {
    const ox::AttributeProto* stated = call.Find("scales");
    if (stated == nullptr && call[1] == nullptr) return Invalid("it has no scales");
    if (stated == nullptr) return Interpolated(call, resample, call[1]);
    const Tensor scales = Tensor::FromReals(DType::kF32, {stated->floats_size()},
                                            {stated->floats().begin(), stated->floats().end()});
    return Interpolated(call, resample, build.Constant("scales", scales));
  }
  using enum Alignment;
  RETURN_IF_ERROR(Choose(call, "coordinate_transformation_mode", resample.alignment,
                         {{"half_pixel", kCenters},
                          {"pytorch_half_pixel", kCentersOrFirst},
                          {"half_pixel_symmetric", kCentersSymmetric},
                          {"align_corners", kCorners},
                          {"asymmetric", kOrigins}}));
  RETURN_IF_ERROR(Choose(call, "nearest_mode", resample.rounding,
                         {{"round_prefer_floor", Rounding::kHalfDown},
                          {"round_prefer_ceil", Rounding::kHalfUp},
                          {"floor", Rounding::kDown},
                          {"ceil", Rounding::kUp}}));
  resample.cubic = call.Float("cubic_coeff_a", resample.cubic);
  resample.excludes_outside = call.Int("exclude_outside", 0) != 0;
  call.Find("extrapolation_value");
  if (call.Int("antialias", 0) != 0) return Unsupported("antialias");
  if (call.Text("keep_aspect_ratio_policy", "stretch") != "stretch")
    return Unsupported("keep_aspect_ratio_policy");
  const bool is_sized = call[3] != nullptr && call.shape(3).elements() != 0;
  Value* target = call[is_sized ? 3 : 2];
  if (target == nullptr) return Invalid("it has neither scales nor sizes");
  if (const std::optional<Ints> axes = call.List("axes")) {
    ASSIGN_OR_RETURN(const int rank, call.Rank());
    ASSIGN_OR_RETURN(target, OverAllAxes(call, target, *axes, rank, [&](int axis) {
                       return is_sized
                                  ? call.Sizes(call[0], axis, axis + 1)
                                  : build.Constant("one", Tensor::FromReals(DType::kF32, {1}, {1}));
                     }));
  }
  return Interpolated(call, resample, target);
}

Row Plain(int operands, Op op) {
  return {operands, [op = std::move(op)](Call& call) { return call.Give(op, call.operands()); }};
}

}  // namespace

void AddArrayRows(Rows& rows) {
  rows["Identity"] = {1, [](Call& call) {
                        return call.Give(op::Identity{IsExportOf(call.node(), "detach.default")},
                                         {call[0]});
                      }};
  rows["Size"] = Plain(1, op::SizeOf{DType::kI64});
  rows["Expand"] = Plain(2, op::BroadcastTo{.mutual = true});
  rows["Tile"] = Plain(2, op::Tile{});
  rows["Reshape"] = {2, [](Call& call) {
                       return call.Give(op::Reshape{call.Int("allowzero", 0) == 0},
                                        {call[0], call[1]});
                     }};
  rows["Squeeze"] = {1, [](Call& call) -> Results {
                       ASSIGN_OR_RETURN(const std::optional<Ints> axes, call.List("axes", 1));
                       return call.Give(op::Squeeze{axes.value_or(Ints())}, {call[0]});
                     }};
  rows["Concat"] = {Row::kAll, [](Call& call) {
                      Values inputs = call.operands();
                      inputs.push_back(call.Index(call.Int("axis", 0)));
                      return call.Give(op::Concat{}, inputs);
                    }};
  rows["Gather"] = {2, [](Call& call) {
                      return call.Give(op::Gather{.wraps = true},
                                       {call[0], call[1], call.Index(call.Int("axis", 0))});
                    }};
  rows["GatherElements"] = {2, [](Call& call) {
                              call.Enclose();
                              return call.Give(op::GatherElements{call.Int("axis", 0)},
                                               {call[0], call[1]});
                            }};
  rows["DepthToSpace"] = {1, [](Call& call) { return Shuffle(call, false); }};
  rows["SpaceToDepth"] = {1, [](Call& call) { return Shuffle(call, true); }};
  rows.insert({{"Shape", {1, ShapeOf}},
               {"Flatten", {1, Flatten}},
               {"Unsqueeze", {1, Unsqueeze}},
               {"Transpose", {1, Transpose}},
               {"Split", {1, Split}},
               {"Slice", {1, Slice}},

               {"Trilu", {1, Trilu}},
               {"ConstantOfShape", {1, ConstantOfShape}},
               {"Range", {3, Range}},
               {"Resize", {1, Resize}},
               {"Upsample", {1, Resize}}});
}

}  // namespace grapnel::onnx
