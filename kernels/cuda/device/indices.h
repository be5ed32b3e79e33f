#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_INDICES_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_INDICES_H_

#include "kernels/cuda/device/elementwise.h"

// Kernels on integers, which a float would not hold exactly: indices, positions and masks.

namespace grapnel::cuda {

// Element i of the result is x[others(i) + index(i) * stride], where the walk gives both the
// position of index(i) and others(i). A bad index raises the fault, and reads as 0.
struct Gather {
  enum { kY, kX, kIndices, kFault };
  Walk<2> walk;
  int size, stride;  // Of the indexed axis.
  bool wraps;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const auto at = walk.At(i);
    int64_t index = a[kIndices].Integer(at.at[0]);
    if (index < 0 && wraps) index += size;
    if (index < 0 || index >= size) a[kFault].As<int32_t>(0) = 1, index = 0;
    a[kY].Assign(i, a[kX], at.at[1] + static_cast<int>(index) * stride);
  }
};

// To an integer from another, or to a boolean from anything.
struct IntegerCast {
  enum { kY, kX };
  bool to_boolean;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    a[kY].SetInteger(i, to_boolean ? a[kX][i] != 0 : a[kX].Integer(i));
  }
};

// The kinds that plan/tables/gpu_table.cc lists. Results wrap, and a division by zero raises the
// fault.
struct IntegerBinary {
  enum { kY, kA, kB, kFault };
  Walk<2> walk;
  BinaryKind kind;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const auto at = walk.At(i);
    const int64_t x = a[kA].Integer(at.at[0]), y = a[kB].Integer(at.at[1]);
    if (a[kFault] && y == 0) a[kFault].As<int32_t>(0) = 1;
    a[kY].SetInteger(i, a[kFault] ? Divide(x, y) : Compute(x, y));
  }

  GRAPNEL_DEVICE int64_t Divide(int64_t x, int64_t y) const {
    // The quotient of the lowest integer by -1 overflows.
    if (y == 0 || y == -1)
      return kind == BinaryKind::kFloorMod ? 0 : static_cast<int64_t>(0 - static_cast<uint64_t>(x));
    const bool rounded_up = x % y != 0 && (x < 0) != (y < 0);
    if (kind == BinaryKind::kFloorMod) return x % y + (rounded_up ? y : 0);
    return x / y - (kind == BinaryKind::kFloorDiv && rounded_up);
  }

  GRAPNEL_DEVICE int64_t Compute(int64_t x, int64_t y) const {
    const auto u = static_cast<uint64_t>(x), v = static_cast<uint64_t>(y);
    if (kind == BinaryKind::kAdd) return static_cast<int64_t>(u + v);
    if (kind == BinaryKind::kSub) return static_cast<int64_t>(u - v);
    if (kind == BinaryKind::kMul) return static_cast<int64_t>(u * v);
    if (kind == BinaryKind::kMax) return x > y ? x : y;
    if (kind == BinaryKind::kMin) return x < y ? x : y;
    if (kind == BinaryKind::kEqual) return x == y;
    if (kind == BinaryKind::kNotEqual) return x != y;
    if (kind == BinaryKind::kLess) return x < y;
    if (kind == BinaryKind::kLessEqual) return x <= y;
    return kind == BinaryKind::kGreater ? x > y : x >= y;
  }
};

// Along the middle axis of [outer, size, inner], with a thread for each line. It is meant for the
// positions that a model counts from its mask.
struct IntegerScan {
  enum { kY, kX };
  int size, inner;
  bool exclusive, reverse;

  GRAPNEL_DEVICE void operator()(int line, const Arguments& a) const {
    uint64_t total = 0;
    for (int k = 0; k < size; ++k) {
      const int at = (line / inner * size + (reverse ? size - 1 - k : k)) * inner + line % inner;
      const uint64_t before = total;
      total += static_cast<uint64_t>(a[kX].Integer(at));
      a[kY].SetInteger(at, static_cast<int64_t>(exclusive ? before : total));
    }
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_INDICES_H_
