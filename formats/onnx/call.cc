#include "formats/onnx/call.h"

#include <algorithm>

#include "base/text.h"
#include "graph/op_traits.h"

namespace grapnel::onnx {

const Rows& AllRows() {
  static const auto* const rows = [] {
    auto* all = new Rows;
    for (auto* add : {AddElementwiseRows,  AddArrayRows,
                      AddNetworkRows,      AddNormRows,
                      AddAttentionRows,    AddVendorAttentionRows,
                      AddRotaryRows,       AddPadRows,
                      AddWindowRows,       AddFlowRows,
                      AddIndexingRows,     AddLossRows,
                      AddQuantizedRows,    AddVendorQuantizedRows,
                      AddPackedWeightRows, AddFusedRows,
                      AddRandomRows,       AddRecurrentRows,
                      AddSignalRows,       AddVisionRows,
                      AddWithdrawnRows})
      add(*all);
    return all;
  }();
  return *rows;
}

Row Enclosed(int required_operands, Op op) {
  return {required_operands, [op = std::move(op)](Call& call) {
            call.Enclose();
            return call.Give(op, call.operands());
          }};
}

Call::Call(const ox::NodeProto& node, int64_t opset, Purpose purpose, Graph& graph,
           const std::string& name, const Values& operands)
    : ArrayBuilder(graph, name),
      node_(node),
      opset_(opset),
      purpose_(purpose),
      given_(operands),
      operands_(operands),
      read_(node.attribute_size()),
      name_(name) {}

absl::StatusOr<int> Call::Rank(size_t operand) const {
  if (shape(operand).ranked()) return shape(operand).rank();
  return Unsupported("the rank of its operand is unknown");
}

const ox::AttributeProto* Call::Find(std::string_view name) {
  const auto found = std::ranges::find(node_.attribute(), name, &ox::AttributeProto::name);
  if (found == node_.attribute().end()) return nullptr;
  read_[found - node_.attribute().begin()] = true;
  return &*found;
}

int64_t Call::Int(std::string_view name, int64_t standard) {
  const ox::AttributeProto* attribute = Find(name);
  return attribute != nullptr ? attribute->i() : standard;
}

float Call::Float(std::string_view name, float standard) {
  const ox::AttributeProto* attribute = Find(name);
  return attribute != nullptr ? attribute->f() : standard;
}

std::string Call::Text(std::string_view name, std::string_view standard) {
  const ox::AttributeProto* attribute = Find(name);
  return attribute != nullptr ? attribute->s() : std::string(standard);
}

std::optional<Ints> Call::List(std::string_view name) {
  const ox::AttributeProto* attribute = Find(name);
  if (attribute == nullptr) return std::nullopt;
  return Ints(attribute->ints().begin(), attribute->ints().end());
}

absl::StatusOr<std::optional<Ints>> Call::List(std::string_view name, size_t operand) {
  if ((*this)[operand] == nullptr) return List(name);
  std::optional<Ints> values = facts(operand).KnownInts();
  if (!values) return Unsupported("its ", name, " are not constant");
  return values;
}

absl::Status Call::CheckAttributesRead() const {
  const auto unread = std::ranges::find(read_, false);
  return unread == read_.end()
             ? absl::OkStatus()
             : Unsupported("its attribute ",
                           Quoted(node_.attribute(unread - read_.begin()).name()));
}

absl::Status Call::Dispute(std::string_view form) const {
  return purpose_ == kRunning ? absl::OkStatus() : Unsupported("runtimes disagree on ", form);
}

absl::Status Call::OnlyToRun() const {
  return purpose_ == kRunning ? absl::OkStatus() : Unsupported(op::Opaque::kSpelledOutLater);
}

ArrayBuilder& Call::Enclose() {
  if (body_ != nullptr) return *this;
  body_ = std::make_shared<Graph>();
  build() = ArrayBuilder(*body_, node_.op_type());
  int64_t position = 0;
  for (Value*& value : operands_) {
    if (value == nullptr) continue;
    const Facts& facts = value->facts;
    // Ranks and sizes within the body may follow from these.
    const bool lists_scales = node_.op_type() == "Resize" || node_.op_type() == "Upsample";
    value =
        facts.constant && (facts.tracked || (lists_scales && position > 0))
            ? body_->AddConstant("indices", *facts.constant)
            : (*body_->Add("operand", op::Input{"", facts.type.KnownPart(), position}))->output();
    ++position;
  }
  return *this;
}

Results Call::Delegate(std::string_view op, const Values& operands, const ox::NodeProto* other) {
  RETURN_IF_ERROR(Enclose().status());
  const Row& row = AllRows().at(op);
  if (std::ranges::find(operands, nullptr) - operands.begin() < row.required_operands)
    return Invalid("it lacks an operand");
  Call inner(other != nullptr ? *other : node_, opset_, purpose_, *body_, std::string(op),
             operands);
  inner.body_ = body_;
  if (other == nullptr) inner.read_ = read_;
  ASSIGN_OR_RETURN(Values results, row.read(inner));
  if (other == nullptr) read_ = inner.read_;
  if (other != nullptr) RETURN_IF_ERROR(inner.CheckAttributesRead());
  values_are_disputed_ |= inner.values_are_disputed_;
  return results;
}

Results Call::Give(Op op, const Values& inputs) {
  const std::string role = OpName(op);
  const Node* node = AddNode(role, std::move(op), inputs);
  RETURN_IF_ERROR(status());
  Values results(node->output_count());
  for (size_t i = 0; i < results.size(); ++i) results[i] = node->output(i);
  return results;
}

Results Call::Give(Value* result) const {
  RETURN_IF_ERROR(status());
  return Values{result};
}

Value* Call::Number(size_t like, double value) {
  return Constant("number", Tensor::Scalar(dtype(like), value));
}

Value* Call::Entries(Value* vector, int64_t from, int64_t to) {
  return Add(op::Slice{}, {vector, Indices({from}), Indices({to - from})});
}

Value* Call::Sizes(Value* x, int64_t from, int64_t to) {
  return Entries(Add(op::ShapeOf{DType::kI64}, {x}), from, to);
}

Value* Call::Crop(Value* x, Value* before, Value* after) {
  Value* sizes = Add(op::ShapeOf{DType::kI64}, {x});
  // Adding a negative number, unlike subtracting, keeps a symbolic size where the number is zero.
  Value* ends = Binary(BinaryKind::kAdd, sizes, Binary(BinaryKind::kSub, Index(0), after));
  Value* steps = Add(op::Fill{}, {Add(op::ShapeOf{DType::kI64}, {before}), Index(1)});
  return Add(op::StridedSlice{}, {x, before, ends, steps});
}

Value* Call::Flatten(Value* x, int axis, int rank) {
  const auto count = [&](int from, int to) {
    return Add(op::Reduce{ReduceKind::kProd, true}, {Sizes(x, from, to), Indices({0})});
  };
  return Add(op::Reshape{}, {x, Join({count(0, axis), count(axis, rank)})});
}

Value* Call::ReshapeLike(Value* x, Value* like) {
  return Add(op::Reshape{}, {x, Add(op::ShapeOf{DType::kI64}, {like})});
}

Value* Call::Positions(Value* x, int axis) {
  Value* count =
      Add(op::Gather{.wraps = true}, {Add(op::ShapeOf{DType::kI64}, {x}), Index(axis), Index(0)});
  return Add(op::Range{}, {Index(0), count, Index(1)});
}

// Both avoid a size of -1, which means nothing in an empty tensor.
Value* Call::SplitHeads(Value* x, int64_t heads) {
  Value* depth = Binary(BinaryKind::kFloorDiv, Sizes(x, 2, 3), Index(heads));
  return Transpose(Add(op::Reshape{true}, {x, Join({Indices({0, 0, heads}), depth})}),
                   {0, 2, 1, 3});
}

Value* Call::JoinHeads(Value* x) {
  Value* width = Binary(BinaryKind::kMul, Sizes(x, 1, 2), Sizes(x, 3, 4));
  return Add(op::Reshape{true}, {Transpose(x, {0, 2, 1, 3}), Join({Indices({0, 0}), width})});
}

Results Call::GiveAll(Values results) const {
  RETURN_IF_ERROR(status());
  results.resize(std::min<size_t>(results.size(), node_.output_size()));
  return results;
}

}  // namespace grapnel::onnx
