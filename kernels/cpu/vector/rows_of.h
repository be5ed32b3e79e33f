#ifndef GRAPNEL_KERNELS_CPU_VECTOR_ROWS_OF_H_
#define GRAPNEL_KERNELS_CPU_VECTOR_ROWS_OF_H_

#include <cstdint>

namespace grapnel::cpu {

// Rows that start `stride` elements apart. Null rows stay null.
template <typename Element>
struct RowsOf {
  Element* data = nullptr;
  int64_t stride = 0;

  RowsOf From(int64_t row, int64_t column = 0) const {
    return {data ? data + row * stride + column : nullptr, stride};
  }
};
using InRows = RowsOf<const float>;
using OutRows = RowsOf<float>;

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_VECTOR_ROWS_OF_H_
