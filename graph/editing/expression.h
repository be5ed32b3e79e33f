#ifndef GRAPNEL_GRAPH_EDITING_EXPRESSION_H_
#define GRAPNEL_GRAPH_EDITING_EXPRESSION_H_

#include <type_traits>
#include <vector>

#include "graph/editing/builder.h"

// Array arithmetic that adds nodes, so that an op's definition or gradient reads as its formula:
//
//   (x - x.Reduce(kMean, {-1}, /*keep_dims=*/true)) * scale + 1
//
// As with Builder, all calls do nothing after a failure. Axes may be negative. Sizes are i64.

namespace grapnel {

class ArrayBuilder;
using Values = std::vector<Value*>;

class Expr {
 public:
  // A value, or a number that takes the type that its place calls for.
  struct Operand {
    // NOLINTBEGIN(google-explicit-constructor): any of them may stand in a formula.
    Operand(Value* given) : value(given) {}
    Operand(Expr given) : value(given) {}
    template <typename Number>
      requires std::is_arithmetic_v<Number>
    Operand(Number given) : number(static_cast<double>(given)) {}
    // NOLINTEND(google-explicit-constructor)

    Value* value = nullptr;
    double number = 0;
  };

  Expr(ArrayBuilder& build, Value* value) : build_(&build), value_(value) {}
  // NOLINTNEXTLINE(google-explicit-constructor): it is its value.
  operator Value*() const { return value_; }

  DType dtype() const { return value_ != nullptr ? value_->dtype() : DType::kUnknown; }
  Shape shape() const { return value_ != nullptr ? value_->shape() : Shape(); }
  int Rank() const;  // Fails, and is 0, if it is unknown.

  // The op, on this and then the others.
  Expr Then(Op op, const Values& others = {}) const;
  Expr Map(UnaryKind kind) const { return Then(op::Unary{kind}); }
  Expr Apply(BinaryKind kind, Operand other) const;
  Expr As(DType dtype) const;

  Expr operator+(auto other) const { return Apply(BinaryKind::kAdd, other); }
  Expr operator-(auto other) const { return Apply(BinaryKind::kSub, other); }
  Expr operator*(auto other) const { return Apply(BinaryKind::kMul, other); }
  Expr operator/(auto other) const { return Apply(BinaryKind::kDiv, other); }
  Expr operator<(auto other) const { return Apply(BinaryKind::kLess, other); }
  Expr operator>(auto other) const { return Apply(BinaryKind::kGreater, other); }
  Expr operator<=(auto other) const { return Apply(BinaryKind::kLessEqual, other); }
  Expr operator>=(auto other) const { return Apply(BinaryKind::kGreaterEqual, other); }
  Expr operator-() const { return Map(UnaryKind::kNeg); }
  Expr Equals(Operand other) const { return Apply(BinaryKind::kEqual, other); }
  Expr And(Operand other) const { return Apply(BinaryKind::kAnd, other); }
  Expr AtLeast(Operand other) const { return Apply(BinaryKind::kMax, other); }
  Expr AtMost(Operand other) const { return Apply(BinaryKind::kMin, other); }
  Expr Number(double number) const;  // A scalar of this one's type.
  // This is the condition. At least one of the two is a value.
  Expr Choose(Operand if_true, Operand if_false) const;

  Expr Sizes() const;
  Expr Sizes(int64_t from, int64_t to) const;
  Expr Size(int64_t axis) const;       // A scalar.
  Expr Positions(int64_t axis) const;  // 0, 1, ... for each position on that axis.

  // Each part is a size, or a list of sizes.
  Expr Reshape(const std::vector<Operand>& parts) const;
  Expr BroadcastTo(Value* sizes) const { return Then(op::BroadcastTo{}, {sizes}); }
  Expr ExpandDims(int64_t axis) const;
  Expr Squeeze(int64_t axis) const { return Then(op::Squeeze{{axis}}); }
  // A vector as a tensor of `rank` axes, all but one of size 1.
  Expr Along(int64_t axis, int rank) const;
  Expr Transpose(const Ints& permutation) const;
  Expr MoveAxis(int64_t from, int64_t to) const;
  Expr Reverse(int64_t axis) const;
  Expr Gather(Operand indices, int64_t axis = 0) const;
  Expr Slice(int64_t axis, Operand begin, Operand end) const;
  Expr Pad(int64_t axis, Operand before, Operand after) const;  // With zeros.
  Expr Concat(Value* other, int64_t axis) const;
  Expr Reduce(ReduceKind kind, const Ints& axes, bool keep_dims = false) const;
  Expr ReduceAll(ReduceKind kind) const { return Reshape({-1}).Reduce(kind, {0}); }
  Expr MatMul(Value* other, bool transposes_other = false) const;

  ArrayBuilder& build() const { return *build_; }

 private:
  int Resolve(int64_t axis, int rank) const;

  ArrayBuilder* build_;
  Value* value_;
};

class ArrayBuilder : public Builder {
 public:
  using Builder::Builder;

  Expr Of(Value* value) { return {*this, value}; }
  Expr Indices(const Ints& values);
  Expr Index(int64_t value);
  Expr Scalar(DType dtype, double value);
  // A number becomes a scalar of this type, and a value stays as it is.
  Expr ValueOf(Expr::Operand operand, DType dtype = DType::kI64);
  // One vector of sizes, from single sizes and lists of them.
  Expr Join(const std::vector<Expr::Operand>& parts);
  Expr Iota(Expr::Operand count);
  Expr Fill(Value* sizes, DType dtype, double value);
  // Each of the node's outputs; `count` nulls after a failure.
  Values AddAll(Op op, const Values& inputs, int count);
};

// from, from + 1, ..., to - 1
Ints Iota(int64_t from, int64_t to);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_EDITING_EXPRESSION_H_
