#ifndef GRAPNEL_GRAPH_TYPES_NIBBLES_H_
#define GRAPNEL_GRAPH_TYPES_NIBBLES_H_

#include <string_view>

#include "graph/types/tensor.h"

// Files hold 4-bit integers two to a byte, with the first in the low half.

namespace grapnel {

// What a file takes for a tensor of any static type.
inline int64_t StoredBytes(const Type& type) {
  return IsNibble(type.dtype) ? CeilDiv(type.bytes(), 2) : type.bytes();
}

// For a tensor of any type.
absl::Cord ToStored(const Tensor& tensor);
absl::StatusOr<Tensor> FromStored(const Type& type, const SharedBytes& bytes);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_TYPES_NIBBLES_H_
