#include "graph/types/nibbles.h"

#include <string>

#include "base/status.h"

namespace grapnel {

absl::Cord ToStored(const Tensor& tensor) {
  if (!IsNibble(tensor.dtype())) return tensor.bytes().ToCord();
  const std::string_view elements = tensor.bytes().view;
  std::string pairs(StoredBytes(tensor.type()), '\0');
  for (size_t i = 0; i < elements.size(); ++i)
    pairs[i / 2] = static_cast<char>(pairs[i / 2] | (elements[i] & 15) << (i % 2 * 4));
  return absl::Cord(std::move(pairs));
}

absl::StatusOr<Tensor> FromStored(const Type& type, const SharedBytes& bytes) {
  if (!IsNibble(type.dtype)) return Tensor::Share(type.dtype, type.shape.sizes(), bytes);
  if (std::ssize(bytes.view) != StoredBytes(type))
    return Invalid(type.ToString(), " takes ", StoredBytes(type), " bytes, but has ",
                   bytes.view.size());
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type.dtype, type.shape.sizes()));
  auto* elements = tensor.mutable_data<int8_t>();
  const int sign = type.dtype == DType::kI4 ? 8 : 0;
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i)
    elements[i] = static_cast<int8_t>(((bytes.view[i / 2] >> (i % 2 * 4) & 15) ^ sign) - sign);
  return tensor;
}

}  // namespace grapnel
