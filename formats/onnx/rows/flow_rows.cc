// Sequences, and optional values that are tensors.
#include "formats/onnx/call.h"

namespace grapnel::onnx {
namespace {

Row OnLists(int required_operands, std::function<Value*(Call&)> spell) {
  return {required_operands, [spell = std::move(spell)](Call& call) -> Results {
            RETURN_IF_ERROR(call.OnlyToRun());
            call.Enclose();
            return call.Give(spell(call));
          }};
}

Row OnLists(int required_operands, ListKind kind) {
  return OnLists(required_operands,
                 [kind](Call& call) { return call.Add(op::List{kind}, call.operands()); });
}

// A single size is that of every part but the last.
Value* SplitToSequence(Call& call) {
  const int64_t axis = call.Int("axis", 0);
  const bool keeps_axis = call.Int("keepdims", 1) != 0;
  const Expr x = call.In(0);
  if (call[1] == nullptr && !keeps_axis)
    return x.MoveAxis(axis, 0).Then(op::List{ListKind::kUnstack});
  Expr sizes = call.In(1, DType::kI64, 1).As(DType::kI64);
  if (sizes.Rank() == 0)
    sizes = (x.Size(axis) - call.Index(0).Then(op::Range{}, {x.Size(axis), sizes})).AtMost(sizes);
  return x.Then(op::List{ListKind::kSplit, axis}, {sizes});
}

Value* ConcatFromSequence(Call& call) {
  const int64_t axis = call.Int("axis", 0);
  if (call.Int("new_axis", 0) == 0) return call.In(0).Then(op::List{ListKind::kConcat, axis});
  const Expr stacked = call.In(0).Then(op::List{ListKind::kStack});
  return axis == 0 ? stacked : stacked.MoveAxis(0, axis);
}

}  // namespace

void AddFlowRows(Rows& rows) {
  using enum ListKind;
  rows["SequenceEmpty"] = OnLists(0, [](Call& call) {
    call.Find("dtype");
    return call.Index(0).Then(op::List{kReserve});
  });
  rows["SequenceConstruct"] = OnLists(Row::kAll, kOf);
  rows["SequenceAt"] = OnLists(2, kGet);
  rows["SequenceInsert"] = OnLists(2, kInsert);
  rows["SequenceLength"] = OnLists(1, kLength);
  rows["SequenceErase"] = OnLists(1, [](Call& call) {
    return call.In(0).Then(op::List{kErase}, {call.In(1, DType::kI64, -1)});
  });
  rows["SplitToSequence"] = OnLists(1, SplitToSequence);
  rows["ConcatFromSequence"] = OnLists(1, ConcatFromSequence);
  // An optional value that is there is the value itself.
  rows["Optional"] = OnLists(0, [](Call& call) {
    call.Find("type");
    return call[0] != nullptr ? call[0] : call.Fail(Unsupported("it is empty"));
  });
  rows["OptionalGetElement"] = OnLists(1, [](Call& call) { return call[0]; });
  rows["OptionalHasElement"] =
      OnLists(0, [](Call& call) { return call.Scalar(DType::kBool, call[0] != nullptr); });
}

}  // namespace grapnel::onnx
