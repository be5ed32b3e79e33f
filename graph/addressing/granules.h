#ifndef GRAPNEL_GRAPH_ADDRESSING_GRANULES_H_
#define GRAPNEL_GRAPH_ADDRESSING_GRANULES_H_

#include <algorithm>
#include <utility>

#include "graph/addressing/indexing.h"
#include "graph/ops.h"

namespace grapnel {

// Which scale and zero point go with each element of a quantized tensor.
class Granules {
 public:
  // For valid operands. `count` is that of the scales, or of the zero points.
  Granules(const Granularity& granularity, const Ints& dims, int64_t count)
      : block_(granularity.block) {
    inner_ = std::max<int64_t>(Product(dims), 1);
    if (count == 1) {
      block_ = 0;
      return;
    }
    const int axis = *ResolveAxis(granularity.axis, static_cast<int>(dims.size()));
    size_ = dims[axis], inner_ = Product(dims, axis + 1);
  }

  int64_t At(int64_t element) const {
    const int64_t line = element / inner_, place = line % size_;
    if (block_ == 0) return place;
    return (line / size_ * CeilDiv(size_, block_) + place / block_) * inner_ + element % inner_;
  }
  // How many elements from this one on share its scale.
  int64_t RunFrom(int64_t element) const {
    if (block_ == 0) return inner_ - element % inner_;
    const int64_t place = element % size_;
    return inner_ > 1 ? 1 : std::min(block_ - place % block_, size_ - place);
  }

 private:
  int64_t block_, size_ = 1, inner_ = 1;
};

// The least and the greatest number of a type that reals are quantized to.
inline std::pair<int, int> QuantizedRange(DType dtype) {
  const int count = 1 << (IsNibble(dtype) ? 4 : 8 * SizeOf(dtype));
  const bool is_signed = dtype != DType::kU4 && dtype != DType::kU8 && dtype != DType::kU16;
  return is_signed ? std::pair(-count / 2, count / 2 - 1) : std::pair(0, count - 1);
}

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_ADDRESSING_GRANULES_H_
