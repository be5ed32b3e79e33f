#include "formats/onnx/tensors.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "graph/types/nibbles.h"

namespace grapnel::onnx {
namespace {

// Marks a tensor that has no values, in a model that is kept only to be priced. It is written by
// python/grapnel/_torch_export too.
constexpr std::string_view kStandInKey = "grapnel.stand_in";

constexpr std::pair<DType, int32_t> kTypes[] = {
    {DType::kF32, 1},  {DType::kU8, 2},   {DType::kI8, 3},    {DType::kU16, 4},  {DType::kI16, 5},
    {DType::kI32, 6},  {DType::kI64, 7},  {DType::kBool, 9},  {DType::kF16, 10}, {DType::kF64, 11},
    {DType::kU32, 12}, {DType::kU64, 13}, {DType::kBf16, 16}, {DType::kU4, 21},  {DType::kI4, 22}};

// The specification asks for an identifier. Exporters also write "*", "0" or "unk" on every size
// that they do not know, and mean no equality by it.
std::string NameOfSize(const ox::TensorShapeProto::Dimension& size) {
  constexpr std::string_view kPlaceholders[] = {"_",    "any", "dyn",     "dynamic", "none",
                                                "null", "unk", "unknown", "variable"};
  const std::string& name = size.dim_param();
  const bool is_identifier =
      !name.empty() && !absl::ascii_isdigit(name[0]) &&
      std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
  return is_identifier && std::ranges::count(kPlaceholders, absl::AsciiStrToLower(name)) == 0 ? name
                                                                                              : "";
}

template <typename Stored>
absl::StatusOr<Tensor> FromList(const Type& type, const auto& values) {
  if (type.shape.elements() != values.size())
    return Invalid(type.ToString(), " lists ", values.size(), " values");
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type.dtype, type.shape.sizes()));
  std::ranges::transform(values, tensor.mutable_data<Stored>(),
                         [](auto value) { return static_cast<Stored>(value); });
  return tensor;
}

}  // namespace

DType ReadDType(int64_t type) {
  const auto* found = std::ranges::find(kTypes, type, &std::pair<DType, int32_t>::second);
  return found != std::end(kTypes) ? found->first : DType::kUnknown;
}

int32_t WriteDType(DType type) {
  const auto* found = std::ranges::find(kTypes, type, &std::pair<DType, int32_t>::first);
  return found != std::end(kTypes) ? found->second : 0;
}

absl::StatusOr<Tensor> ReadTensor(const ox::TensorProto& proto) {
  const Type type{ReadDType(proto.data_type()), Ints(proto.dims().begin(), proto.dims().end())};
  RETURN_IF_ERROR(type.shape.Validate());
  if (type.dtype == DType::kUnknown) return Unsupported("this element type");
  if (proto.external_data_size() == 1 && proto.external_data(0).key() == kStandInKey)
    return Tensor::Stripped(type.dtype, type.shape.sizes());
  if (proto.has_raw_data()) return FromStored(type, SharedBytes::FromCord(proto.raw_data()));
  if (IsNibble(type.dtype)) {
    ASSIGN_OR_RETURN(const Tensor pairs,
                     FromList<uint8_t>({DType::kU8, Ints{StoredBytes(type)}}, proto.int32_data()));
    return FromStored(type, pairs.bytes());
  }
  switch (type.dtype) {
    case DType::kF32:
      return FromList<float>(type, proto.float_data());
    case DType::kF64:
      return FromList<double>(type, proto.double_data());
    case DType::kI64:
      return FromList<int64_t>(type, proto.int64_data());
    case DType::kU32:
      return FromList<uint32_t>(type, proto.uint64_data());
    case DType::kU64:
      return FromList<uint64_t>(type, proto.uint64_data());
    case DType::kI32:
      return FromList<int32_t>(type, proto.int32_data());
    default:
      return SizeOf(type.dtype) == 2 ? FromList<uint16_t>(type, proto.int32_data())
                                     : FromList<uint8_t>(type, proto.int32_data());
  }
}

absl::StatusOr<Tensor> ReadSparseTensor(const ox::SparseTensorProto& proto) {
  constexpr int64_t kMaxDenseBytes = 1 << 30;
  ASSIGN_OR_RETURN(const Tensor values, ReadTensor(proto.values()));
  ASSIGN_OR_RETURN(const Tensor indices, ReadTensor(proto.indices()));
  const Ints dims(proto.dims().begin(), proto.dims().end());
  const Type type{values.dtype(), dims};
  RETURN_IF_ERROR(type.shape.Validate());
  if (type.bytes() > kMaxDenseBytes) return Unsupported("it is sparse, and over 1 GiB when dense");
  // Each value has a flat position, or one index for each axis.
  const Ints limits = indices.dims().size() == 1 ? Ints{type.shape.elements().value()} : dims;
  if (!IsInteger(indices.dtype()) || indices.elements() != values.elements() * std::ssize(limits))
    return Invalid("its indices do not match its values");
  ASSIGN_OR_RETURN(Tensor dense, Tensor::Allocate(type.dtype, dims));
  char* bytes = dense.mutable_data<char>();
  std::fill_n(bytes, type.bytes(), 0);
  const int64_t size = SizeOf(type.dtype);
  const Ints listed = indices.ToInts();
  auto index = listed.begin();
  for (int64_t i = 0; i < values.elements(); ++i) {
    int64_t position = 0;
    for (const int64_t limit : limits) {
      if (*index < 0 || *index >= limit) return Invalid("its index ", *index, " is out of range");
      position = (position * limit) + *index++;
    }
    std::ranges::copy(values.bytes().view.substr(i * size, size), bytes + (position * size));
  }
  return dense;
}

void WriteTensor(const Tensor& tensor, ox::TensorProto& proto) {
  proto.set_data_type(WriteDType(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.dims().begin(), tensor.dims().end());
  if (tensor.stripped()) return proto.add_external_data()->set_key(kStandInKey);
  proto.set_raw_data(ToStored(tensor));
}

absl::StatusOr<Type> ReadType(const ox::TypeProto& proto) {
  Type type{ReadDType(proto.tensor_type().elem_type())};
  if (!proto.tensor_type().has_shape()) return type;
  Dims dims;
  for (const auto& dim : proto.tensor_type().shape().dim()) {
    dims.push_back(dim.has_dim_value() && dim.dim_value() >= 0
                       ? dim.dim_value()
                       : Dim::Named(NameOfSize(dim), std::ssize(dims)));
  }
  type.shape = dims;
  RETURN_IF_ERROR(type.shape.Validate());
  return type;
}

std::string ReadSizeNames(const ox::TypeProto& proto) {
  const std::string names =
      absl::StrJoin(proto.tensor_type().shape().dim(), ",",
                    [](std::string* text, const auto& size) { *text += NameOfSize(size); });
  return names.substr(0, names.find_last_not_of(',') + 1);
}

void WriteType(const Type& type, ox::TypeProto& proto) {
  if (type.dtype == DType::kUnknown) return;
  proto.mutable_tensor_type()->set_elem_type(WriteDType(type.dtype));
  if (!type.shape.ranked()) return;
  auto& dims = *proto.mutable_tensor_type()->mutable_shape()->mutable_dim();
  for (int axis = 0; axis < type.shape.rank(); ++axis) {
    if (axis == dims.size()) dims.Add();
    if (type.shape[axis].known()) dims[axis].set_dim_value(type.shape[axis].value());
  }
}

}  // namespace grapnel::onnx
