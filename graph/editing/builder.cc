#include "graph/editing/builder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/enum_names.h"
#include "graph/op_traits.h"

namespace grapnel {

Builder::Builder(Graph& graph, const Node& model)
    : graph_(&graph),
      scope_(model.name()),
      device_(model.notes.device),
      waits_on_(model.waits_on()) {}

Node* Builder::AddNode(std::string_view role, Op op, const std::vector<Value*>& inputs) {
  if (!status_.ok()) return nullptr;
  const absl::StatusOr<Node*> node =
      graph_->Add(absl::StrCat(scope_, "/", role), std::move(op), inputs);
  status_ = node.status();
  if (!node.ok()) return nullptr;
  (*node)->notes.device = device_;
  if (!waits_on_.empty()) graph_->SetWaitsOn(*node, waits_on_);
  return added_.emplace_back(*node);
}

Value* Builder::Add(std::string_view role, Op op, const std::vector<Value*>& inputs) {
  const Node* node = AddNode(role, std::move(op), inputs);
  return node != nullptr ? node->output() : nullptr;
}

Value* Builder::Add(Op op, const std::vector<Value*>& inputs) {
  const std::string role = OpName(op);
  return Add(role, std::move(op), inputs);
}

Value* Builder::Fail(const absl::Status& status) {
  status_.Update(status);
  return nullptr;
}

Value* Builder::Constant(std::string_view role, Tensor value) {
  return Add(role, op::Constant{std::move(value)}, {});
}

Value* Builder::Unary(UnaryKind kind, Value* x, float alpha) {
  return Add(NameOf(kind), op::Unary{kind, alpha}, {x});
}

Value* Builder::Binary(BinaryKind kind, Value* a, Value* b) {
  return Add(NameOf(kind), op::Binary{kind}, {a, b});
}

Value* Builder::Binary(BinaryKind kind, Value* x, double number) {
  if (!status_.ok()) return nullptr;
  return Binary(kind, x, Constant("number", Tensor::Scalar(x->dtype(), number)));
}

Value* Builder::Cast(Value* x, DType to) {
  return status_.ok() && x->dtype() == to ? x : Add("cast", op::Cast{to}, {x});
}

Value* Builder::Reshape(Value* x, const Ints& sizes) {
  if (status_.ok() && (x->shape() == sizes || (sizes == Ints{-1} && x->shape().rank() == 1)))
    return x;
  const Tensor list = Tensor::FromInts(Product(sizes) >> 31 > 0 ? DType::kI64 : DType::kI32,
                                       {std::ssize(sizes)}, sizes);
  return Add("reshape", op::Reshape{}, {x, Constant("sizes", list)});
}

Value* Builder::Transpose(Value* x, const Ints& permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  return Add("transpose", op::Transpose{}, {x, Constant("axes", Tensor::Indices(permutation))});
}

}  // namespace grapnel
