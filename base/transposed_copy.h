#ifndef GRAPNEL_BASE_TRANSPOSED_COPY_H_
#define GRAPNEL_BASE_TRANSPOSED_COPY_H_

#include <cstdint>
#include <cstring>

namespace grapnel {

// to[column][row] = from[row][column], for floats that need not be aligned. Strides count floats.
inline void CopyTransposed(const void* from, int64_t from_stride, void* to, int64_t to_stride,
                           int64_t rows, int64_t columns) {
  using Four = float __attribute__((vector_size(16)));
  const auto source = [=](int64_t row, int64_t column) {
    return static_cast<const char*>(from) + (row * from_stride + column) * int64_t{sizeof(float)};
  };
  const auto target = [=](int64_t row, int64_t column) {
    return static_cast<char*>(to) + (column * to_stride + row) * int64_t{sizeof(float)};
  };
  const int64_t tiled_rows = rows / 4 * 4, tiled_columns = columns / 4 * 4;
  for (int64_t row = 0; row < tiled_rows; row += 4) {
    for (int64_t column = 0; column < tiled_columns; column += 4) {
      const auto load = [&](int i) {
        Four four;
        std::memcpy(&four, source(row + i, column), sizeof(four));
        return four;
      };
      const auto store = [&](int i, Four four) {
        std::memcpy(target(row, column + i), &four, sizeof(four));
      };
      const Four low01 = __builtin_shufflevector(load(0), load(1), 0, 4, 1, 5),
                 high01 = __builtin_shufflevector(load(0), load(1), 2, 6, 3, 7),
                 low23 = __builtin_shufflevector(load(2), load(3), 0, 4, 1, 5),
                 high23 = __builtin_shufflevector(load(2), load(3), 2, 6, 3, 7);
      store(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
      store(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
      store(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
      store(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < tiled_rows ? tiled_columns : 0; column < columns; ++column)
      std::memcpy(target(row, column), source(row, column), sizeof(float));
  }
}

}  // namespace grapnel

#endif  // GRAPNEL_BASE_TRANSPOSED_COPY_H_
