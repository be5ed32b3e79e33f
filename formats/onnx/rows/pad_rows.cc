// Pad. Ours only adds elements, in constant or mirrored form, so the rest is spelled around it.
#include <algorithm>

#include "formats/onnx/call.h"
#include "graph/addressing/indexing.h"

namespace grapnel::onnx {
namespace {

// Repeats the first and the last element of one axis.
Value* PadWithEdges(Call& call, Value* x, int64_t axis, int64_t before, int64_t after) {
  const auto copies = [&](int64_t index, int64_t count) {
    Value* indices = call.Add(op::Fill{}, {call.Indices({count}), call.Index(index)});
    return call.Add(op::Gather{.wraps = true}, {x, indices, call.Index(axis)});
  };
  return call.Add(op::Concat{}, {copies(0, before), x, copies(-1, after), call.Index(axis)});
}

// Continues one axis from its other end, as many times over as it takes.
Value* PadByWrapping(Call& call, Value* x, int64_t axis, int64_t before, int64_t after) {
  Builder& build = call.build();
  const auto copies = [&](int64_t from, int64_t to) {
    Value* positions = call.Add(op::Range{}, {call.Index(from), call.Index(to), call.Index(1)});
    Value* indices = build.Binary(BinaryKind::kFloorMod, positions, call.Sizes(x, axis, axis + 1));
    return call.Add(op::Gather{}, {x, indices, call.Index(axis)});
  };
  return call.Add(op::Concat{}, {copies(-before, 0), x, copies(0, after), call.Index(axis)});
}

Values PadOperands(Call& call, Value* x, Value* pairs, PadMode mode) {
  Values inputs = {x, pairs};
  const float stated = call.Float("value", 0);
  if (mode == PadMode::kConstant && (call[2] != nullptr || stated != 0))
    inputs.push_back(call[2] != nullptr ? call[2] : call.Number(0, stated));
  return inputs;
}

// `pads` is all that come before, then all that come after. Negative ones remove elements: before
// the rest are mirrored, but after constants are added, of which they may remove some too.
Results PadAndCrop(Call& call, Value* pads, int64_t rank, PadMode mode) {
  Builder& build = call.Enclose();
  Value* added = build.Binary(BinaryKind::kMax, pads, call.Index(0));
  Value* removed = build.Binary(BinaryKind::kSub, added, pads);
  const auto crop = [&](Value* x) {
    return call.Crop(x, call.Entries(removed, 0, rank), call.Entries(removed, rank, 2 * rank));
  };
  Value* pairs = build.Transpose(build.Reshape(added, {2, rank}), {1, 0});
  Value* y = call.Add(
      op::Pad{mode},
      PadOperands(call, mode == PadMode::kConstant ? call[0] : crop(call[0]), pairs, mode));
  return call.Give(mode == PadMode::kConstant ? crop(y) : y);
}

Results RepeatingPad(Call& call, const Ints& pads, int64_t rank, bool wraps) {
  call.Enclose();
  call.Find("value");
  Value* y = call[0];
  if (rank > 0 && std::ranges::min(pads) < 0) {
    Ints removed = pads;
    for (int64_t& count : removed) count = std::max<int64_t>(-count, 0);
    y = call.Crop(y, call.Indices({removed.begin(), removed.begin() + rank}),
                  call.Indices({removed.begin() + rank, removed.end()}));
  }
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t before = std::max<int64_t>(pads[axis], 0),
                  after = std::max<int64_t>(pads[rank + axis], 0);
    if (before + after > 0)
      y = (wraps ? PadByWrapping : PadWithEdges)(call, y, axis, before, after);
  }
  return call.Give(y);
}

absl::StatusOr<Ints> PadsOfAllAxes(const Ints& listed, const Ints& axes, int rank) {
  if (listed.size() != 2 * axes.size())
    return Invalid("it lists ", listed.size(), " pads for ", axes.size(), " axes");
  Ints pads(2 * static_cast<size_t>(rank));
  for (size_t i = 0; i < listed.size(); ++i) {
    ASSIGN_OR_RETURN(const size_t axis, ResolveAxis(axes[i % axes.size()], rank));
    if (listed[i] < -kMaxElements || listed[i] > kMaxElements)
      return Invalid("a pad is ", listed[i]);
    pads[i / axes.size() * rank + axis] = listed[i];
  }
  return pads;
}

Results Pad(Call& call) {
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  ASSIGN_OR_RETURN(const std::optional<Ints> axes, call.List("axes", 3));
  const std::string name = call.Text("mode", "constant");
  const bool repeats = name == "edge" || name == "wrap";
  if (!repeats && name != "constant" && name != "reflect") return Unsupported("this mode");
  const PadMode mode = name == "reflect" ? PadMode::kReflect : PadMode::kConstant;

  const absl::StatusOr<std::optional<Ints>> listed = call.List("pads", 1);
  if (!listed.ok()) {
    if (axes || repeats) return listed.status();
    call.Enclose();
    return PadAndCrop(call, call[1], rank, mode);
  }
  ASSIGN_OR_RETURN(const Ints pads,
                   PadsOfAllAxes(listed->value_or(Ints()), axes.value_or(Iota(0, rank)), rank));
  if (repeats) return RepeatingPad(call, pads, rank, name == "wrap");
  if (rank > 0 && std::ranges::min(pads) < 0) {
    call.Enclose();
    return PadAndCrop(call, call.Indices(pads), rank, mode);
  }
  Ints margins;
  for (int axis = 0; axis < rank; ++axis)
    margins.insert(margins.end(), {pads[axis], pads[rank + axis]});
  Value* pairs = call.build().Constant("pads", Tensor::FromInts(DType::kI64, {rank, 2}, margins));
  return call.Give(op::Pad{mode}, PadOperands(call, call[0], pairs, mode));
}

}  // namespace

void AddPadRows(Rows& rows) { rows["Pad"] = {1, Pad}; }

}  // namespace grapnel::onnx
