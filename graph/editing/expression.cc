#include "graph/editing/expression.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "graph/addressing/indexing.h"
#include "graph/op_traits.h"

namespace grapnel {

Ints Iota(int64_t from, int64_t to) {
  Ints values(std::max<int64_t>(to - from, 0));
  std::iota(values.begin(), values.end(), from);
  return values;
}

Expr ArrayBuilder::Indices(const Ints& values) {
  return Of(Constant("list", Tensor::FromInts(DType::kI64, {std::ssize(values)}, values)));
}

Expr ArrayBuilder::Index(int64_t value) {
  return Of(Constant("index", Tensor::FromInts(DType::kI64, {}, {value})));
}

Expr ArrayBuilder::Scalar(DType dtype, double value) {
  return Of(Constant("number", Tensor::Scalar(dtype, value)));
}

Expr ArrayBuilder::ValueOf(Expr::Operand operand, DType dtype) {
  return operand.value != nullptr ? Of(operand.value) : Scalar(dtype, operand.number);
}

Expr ArrayBuilder::Join(const std::vector<Expr::Operand>& parts) {
  if (std::ranges::none_of(parts, &Expr::Operand::value)) {
    Ints sizes;
    for (const Expr::Operand& part : parts) sizes.push_back(static_cast<int64_t>(part.number));
    return Indices(sizes);
  }
  Values vectors;
  for (const Expr::Operand& part : parts) {
    const Expr sizes = ValueOf(part).As(DType::kI64);
    vectors.push_back(sizes.shape().rank() == 0 ? sizes.ExpandDims(0) : sizes);
  }
  if (vectors.size() == 1) return Of(vectors[0]);
  vectors.push_back(Index(0));
  return Of(Add(op::Concat{}, vectors));
}

Expr ArrayBuilder::Iota(Expr::Operand count) {
  return Index(0).Then(op::Range{.may_be_empty = true}, {ValueOf(count), Index(1)});
}

Expr ArrayBuilder::Fill(Value* sizes, DType dtype, double value) {
  return Of(sizes).Then(op::Fill{}, {Scalar(dtype, value)});
}

Values ArrayBuilder::AddAll(Op op, const Values& inputs, int count) {
  const std::string role = OpName(op);
  const Node* node = AddNode(role, std::move(op), inputs);
  Values results(count);
  for (int i = 0; node != nullptr && i < std::min(count, node->output_count()); ++i)
    results[i] = node->output(i);
  return results;
}

int Expr::Rank() const {
  if (!shape().ranked()) build_->Fail(Unsupported("the rank of its operand is unknown"));
  return std::max(shape().rank(), 0);
}

// After a failure it is 0.
int Expr::Resolve(int64_t axis, int rank) const {
  const absl::StatusOr<int> resolved = ResolveAxis(axis, rank);
  build_->Fail(resolved.status());
  return resolved.value_or(0);
}

Expr Expr::Then(Op op, const Values& others) const {
  Values inputs = others;
  inputs.insert(inputs.begin(), value_);
  if (std::ranges::count(inputs, nullptr) > 0) build_->Fail(Invalid("it lacks an operand"));
  return {*build_, build_->Add(std::move(op), inputs)};
}

Expr Expr::Apply(BinaryKind kind, Operand other) const {
  return Then(op::Binary{kind}, {build_->ValueOf(other, dtype())});
}

Expr Expr::As(DType to) const { return dtype() == to ? *this : Then(op::Cast{to}); }

Expr Expr::Number(double number) const { return build_->Scalar(dtype(), number); }

Expr Expr::Choose(Operand if_true, Operand if_false) const {
  const DType type = build_->Of(if_true.value != nullptr ? if_true.value : if_false.value).dtype();
  return Then(op::Select{}, {build_->ValueOf(if_true, type), build_->ValueOf(if_false, type)});
}

Expr Expr::Sizes() const { return Then(op::ShapeOf{DType::kI64}); }

Expr Expr::Sizes(int64_t from, int64_t to) const {
  return Sizes().Then(op::Slice{}, {build_->Indices({from}), build_->Indices({to - from})});
}

Expr Expr::Size(int64_t axis) const { return Sizes().Gather(axis); }

Expr Expr::Positions(int64_t axis) const { return build_->Iota(Size(axis)); }

Expr Expr::Reshape(const std::vector<Operand>& parts) const {
  return Then(op::Reshape{}, {build_->Join(parts)});
}

Expr Expr::ExpandDims(int64_t axis) const { return Then(op::ExpandDims{}, {build_->Index(axis)}); }

Expr Expr::Along(int64_t axis, int rank) const {
  std::vector<Operand> sizes(std::max(rank, 1), 1);
  sizes[Resolve(axis, rank)] = -1;
  return Reshape(sizes);
}

Expr Expr::Transpose(const Ints& permutation) const {
  return std::ranges::is_sorted(permutation)
             ? *this
             : Then(op::Transpose{}, {build_->Constant("axes", Tensor::Indices(permutation))});
}

Expr Expr::MoveAxis(int64_t from, int64_t to) const {
  Ints order = Iota(0, std::max(Rank(), 1));
  const int moved = Resolve(from, Rank());
  order.erase(order.begin() + moved);
  order.insert(order.begin() + Resolve(to, Rank()), moved);
  return Transpose(order);
}

Expr Expr::Reverse(int64_t axis) const {
  const int along = Resolve(axis, Rank());
  Ints steps(along + 1, 1);
  steps.back() = -1;
  const int64_t all = (int64_t{2} << along) - 1;
  const Expr unread = build_->Indices(Ints(along + 1));
  return Then(op::StridedSlice{all, all}, {unread, unread, build_->Indices(steps)});
}

Expr Expr::Gather(Operand indices, int64_t axis) const {
  const bool may_be_negative = indices.value != nullptr || indices.number < 0;
  return Then(op::Gather{.wraps = may_be_negative},
              {build_->ValueOf(indices), build_->Index(axis)});
}

Expr Expr::Slice(int64_t axis, Operand begin, Operand end) const {
  const int along = Resolve(axis, Rank());
  const auto list = [&](Operand last) {
    std::vector<Operand> entries(along, 0);
    entries.push_back(last);
    return build_->Join(entries);
  };
  const int64_t others = (int64_t{1} << along) - 1;
  return Then(op::StridedSlice{others, others},
              {list(begin), list(end), build_->Indices(Ints(along + 1, 1))});
}

Expr Expr::Pad(int64_t axis, Operand before, Operand after) const {
  std::vector<Operand> margins(size_t{2} * std::max(Rank(), 1), 0);
  const size_t along = Resolve(axis, Rank());
  margins[2 * along] = before, margins[2 * along + 1] = after;
  return Then(op::Pad{}, {build_->Join(margins).Reshape({-1, 2})});
}

Expr Expr::Concat(Value* other, int64_t axis) const {
  return Then(op::Concat{}, {other, build_->Index(axis)});
}

Expr Expr::Reduce(ReduceKind kind, const Ints& axes, bool keep_dims) const {
  return Then(op::Reduce{kind, keep_dims}, {build_->Indices(axes)});
}

Expr Expr::MatMul(Value* other, bool transposes_other) const {
  return Then(op::MatMul{.transpose_b = transposes_other}, {other});
}

}  // namespace grapnel
