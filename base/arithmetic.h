#ifndef GRAPNEL_BASE_ARITHMETIC_H_
#define GRAPNEL_BASE_ARITHMETIC_H_

#include <cstdint>
#include <limits>
#include <vector>

namespace grapnel {

using Ints = std::vector<int64_t>;

inline constexpr int64_t kSaturated = std::numeric_limits<int64_t>::max();

// Overflow gives kSaturated, which every size limit then refuses.
inline int64_t SaturatingAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? kSaturated : sum;
}

inline int64_t SaturatingMul(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kSaturated : product;
}

// The product of values[begin, end).
inline int64_t Product(const Ints& values, size_t begin = 0, size_t end = SIZE_MAX) {
  int64_t product = 1;
  for (size_t i = begin; i < end && i < values.size(); ++i) {
    product = SaturatingMul(product, values[i]);
  }
  return product;
}

// For a >= 0 and b > 0.
inline int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b != 0); }
inline int64_t RoundUp(int64_t a, int64_t b) { return SaturatingMul(CeilDiv(a, b), b); }

// Row-major strides, in elements.
inline Ints StridesOf(const Ints& dims) {
  Ints strides(dims.size(), 1);
  for (size_t i = dims.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * dims[i - 1];
  return strides;
}

}  // namespace grapnel

#endif  // GRAPNEL_BASE_ARITHMETIC_H_
