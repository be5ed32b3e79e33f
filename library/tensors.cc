#include "library/tensors.h"

#include "base/text.h"
#include "graph/custom_op.h"
#include "graph/op_traits.h"
#include "library/calls.h"

namespace grapnel::library {

static_assert(GRAPNEL_MAX_RANK == kMaxRank && GRAPNEL_U4 == static_cast<int>(DType::kU4));

absl::StatusOr<std::string> NameOfTensor(const grapnel_tensor& tensor) {
  if (TextOr(tensor.name).empty()) return Invalid("a tensor has no name");
  return tensor.name;
}

absl::StatusOr<Type> TypeOf(const grapnel_tensor& tensor) {
  if (tensor.dtype < GRAPNEL_UNKNOWN || tensor.dtype > GRAPNEL_U4)
    return Invalid("its dtype is not one of Grapnel's");
  if (tensor.rank < -1 || tensor.rank > kMaxRank)
    return Invalid("its rank is ", tensor.rank, ", and the limit is ", kMaxRank);
  Type type{static_cast<DType>(tensor.dtype),
            tensor.rank < 0 ? Shape() : Shape::OfRank(tensor.rank)};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.sizes[axis] != -1) type.shape.at(axis) = tensor.sizes[axis];
  }
  RETURN_IF_ERROR(type.shape.Validate());
  return type;
}

absl::StatusOr<std::optional<Tensor>> ValueOf(const grapnel_tensor& tensor, bool copies) {
  ASSIGN_OR_RETURN(const Type type, TypeOf(tensor));
  if (type.is_static() && type.bytes() == 0)
    return Tensor::FromReals(type.dtype, type.shape.sizes(), {});
  if (tensor.data == nullptr) return std::nullopt;
  if (!type.is_static()) return Invalid("it has data, but is only known to be ", type.ToString());
  const std::string_view bytes(static_cast<const char*>(tensor.data), type.bytes());
  if (!copies) return Tensor::Share(type.dtype, type.shape.sizes(), {bytes});
  ASSIGN_OR_RETURN(Tensor copy, Tensor::Allocate(type.dtype, type.shape.sizes()));
  std::ranges::copy(bytes, copy.mutable_data<char>());
  return copy;
}

absl::StatusOr<std::variant<std::monostate, Shape, Tensor>> FeedOf(const grapnel_tensor& tensor,
                                                                   bool copies) {
  const std::string place = "feed " + Quoted(TextOr(tensor.name));
  ASSIGN_OR_RETURN(const Type type, Within(TypeOf(tensor), place));
  if (tensor.data != nullptr) {
    ASSIGN_OR_RETURN(const std::optional<Tensor> value, Within(ValueOf(tensor, copies), place));
    return *value;
  }
  if (!type.shape.ranked()) return std::monostate();
  if (!type.shape.is_static()) return Invalid(place, ": give all of its sizes, or none");
  return type.shape;
}

absl::StatusOr<OpText> OpTextOf(const grapnel_node& node) {
  OpText text{TextOr(node.op)};
  ASSIGN_OR_RETURN(const auto attributes, ListOf(node.attributes, node.attribute_count));
  for (const auto& [name, value] : attributes)
    text.attributes.emplace_back(TextOr(name), TextOr(value));
  for (const std::string_view reserved :
       {op::Input::kName, op::Output::kName, op::Constant::kName, op::Opaque::kName,
        op::Composite::kName, op::Call::kName, op::If::kName, op::While::kName, op::List::kName}) {
    if (text.name == reserved)
      return Invalid(Quoted(reserved), " is not an op that can be asked for");
  }
  return text;
}

void SetType(const Type& type, grapnel_tensor& tensor) {
  tensor.dtype = static_cast<grapnel_dtype>(type.dtype);
  tensor.rank = type.shape.rank();
  for (int axis = 0; axis < tensor.rank; ++axis)
    tensor.sizes[axis] = type.shape[axis].known() ? type.shape[axis].value() : -1;
}

void TensorViews::Add(std::string name, const Facts& facts) {
  grapnel_tensor& tensor = list_.emplace_back();
  tensor.name = names_.emplace_back(std::move(name)).c_str();
  SetType(facts.type, tensor);
  if (facts.constant && !facts.constant->stripped())
    tensor.data = const_cast<void*>(facts.constant->data());
}

NodeView::NodeView(std::string name, const Op& op, const Operands& in, const std::vector<Type>& out)
    : name_(std::move(name)),
      form_(OpSummary(op)),
      text_(VerbatimOf(op) != nullptr ? OpText{form_} : ToPublicText(op)) {
  if (const CustomOp* custom = CustomOpOf(op)) text_.attributes = custom->attributes;
  for (int i = 0; i < in.size(); ++i) inputs.Add("", in[i]);
  for (const Type& type : out) outputs.Add("", {type});
}

const grapnel_node* NodeView::Get() {
  attributes_.clear();
  for (const auto& [name, value] : text_.attributes)
    attributes_.push_back({name.c_str(), value.c_str()});
  node_ = {name_.c_str(),         text_.name.c_str(),    attributes_.data(),
           attributes_.size(),    inputs.list().data(),  inputs.list().size(),
           outputs.list().data(), outputs.list().size(), form_.c_str()};
  return &node_;
}

}  // namespace grapnel::library
