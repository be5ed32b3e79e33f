// Ops that find, gather or scatter by indices.
#include "base/enum_names.h"
#include "formats/onnx/call.h"
#include "formats/spelling/spellings.h"

namespace grapnel::onnx {
namespace {

absl::StatusOr<Combiner> ReadCombiner(Call& call) {
  const std::string name = call.Text("reduction", "none");
  const std::optional<Combiner> combiner = EnumNamed<Combiner>(name == "none" ? "replace" : name);
  if (!combiner) return Unsupported("this reduction");
  return *combiner;
}

Results ScatterElements(Call& call) {
  ASSIGN_OR_RETURN(const Combiner combiner, ReadCombiner(call));
  return Enclosed(3, op::ScatterElements{call.Int("axis", 0), combiner}).read(call);
}

Results ScatterNd(Call& call) {
  ASSIGN_OR_RETURN(const Combiner combiner, ReadCombiner(call));
  return Enclosed(3, op::ScatterNd{combiner}).read(call);
}

// (cache, update, [where each series writes])
Results TensorScatter(Call& call) {
  const int64_t axis = call.Int("axis", -2);
  const Expr cache = call.In(0), update = call.In(1);
  Expr places = update.Positions(axis).Along(axis, update.Rank());
  if (call[2] != nullptr) places = places + call.In(2).Along(0, update.Rank());
  if (call.Text("mode", "linear") == "circular")
    places = places.Apply(BinaryKind::kFloorMod, cache.Size(axis));
  return call.Give(
      cache.Then(op::ScatterElements{axis}, {places.BroadcastTo(update.Sizes()), update}));
}

Results Compress(Call& call) {
  const Expr kept = call.In(1).Then(op::NonZero{}).Reshape({-1});
  const Expr x = call.Find("axis") != nullptr ? call.In(0) : call.In(0).Reshape({-1});
  return call.Give(x.Gather(kept, call.Int("axis", 0)));
}

// -> the distinct slices, where each first occurs, which each slice is, and their counts
Results Unique(Call& call) {
  const int64_t axis = call.Int("axis", 0);
  const Expr x = call.Find("axis") != nullptr ? call.In(0) : call.In(0).Reshape({-1});
  const Expr slices = x.MoveAxis(axis, 0);
  const op::UniqueRows unique{{}, call.Int("sorted", 1) != 0};
  const Values found = call.AddAll(unique, {call.Flatten(slices, 1, slices.Rank())}, 3);
  return call.GiveAll({x.Gather(found[0], axis), found[0], found[1], found[2]});
}

Results OneHot(Call& call) {
  const Expr indices = call.In(0).As(DType::kI64), depth = call.In(1).As(DType::kI64).Reshape({});
  const Expr is_hot =
      spelling::OneHot((indices < 0).Choose(indices + depth, indices), depth, call.Int("axis", -1));
  return call.Give(is_hot.Choose(call.In(2).Gather(1), call.In(2).Gather(0)));
}

Results EyeLike(Call& call) {
  const DType dtype = ReadDType(call.Int("dtype", WriteDType(call.dtype())));
  return call.Give(spelling::Diagonals(call.In(0)).Equals(call.Int("k", 0)).As(dtype));
}

Results ReverseSequence(Call& call) {
  return call.Give(spelling::ReverseSequences(call.In(0), call.In(1), call.Int("batch_axis", 1),
                                              call.Int("time_axis", 0)));
}

Results CenterCropPad(Call& call) {
  Expr y = call.In(0);
  const Ints axes = call.List("axes").value_or(Iota(0, y.Rank()));
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Expr size = y.Size(axes[i]), wanted = call.In(1).As(DType::kI64).Gather(i),
               kept = size.AtMost(wanted), start = (size - kept) / 2, before = (wanted - kept) / 2;
    y = y.Slice(axes[i], start, start + kept).Pad(axes[i], before, wanted - kept - before);
  }
  return call.Give(y);
}

}  // namespace

void AddIndexingRows(Rows& rows) {
  rows["GatherND"] = {2, [](Call& call) {
                        return Enclosed(2, op::GatherNd{call.Int("batch_dims", 0)}).read(call);
                      }};
  rows["NonZero"] = Enclosed(1, op::NonZero{});
  rows.insert({{"ScatterElements", {3, ScatterElements}},
               {"Scatter", {3, ScatterElements}},
               {"ScatterND", {3, ScatterNd}},
               {"TensorScatter", {2, TensorScatter}},
               {"Compress", {2, Compress}},
               {"Unique", {1, Unique}},
               {"OneHot", {3, OneHot}},
               {"EyeLike", {1, EyeLike}},
               {"ReverseSequence", {2, ReverseSequence}},
               {"CenterCropPad", {2, CenterCropPad}}});
}

}  // namespace grapnel::onnx
