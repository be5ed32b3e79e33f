#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_QUANTIZED_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_QUANTIZED_H_

#include "kernels/cuda/device/elements.h"

// Between reals and small integers, and the steps around a matmul of bytes.

namespace grapnel::cuda {

// Which of `count` scales or zero points goes with an element. So many elements in a row share one.
struct Granule {
  int count = 1, run = 1;
  GRAPNEL_DEVICE int At(int element) const { return element / run % count; }
};

// NaN gives the least number.
struct Quantize {
  enum { kY, kX, kScale, kZero };
  Granule scales, zeros;
  float least, greatest;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const float steps = rintf(a[kX][i] / a[kScale][scales.At(i)]) + a[kZero][zeros.At(i)];
    a[kY].SetInteger(i, static_cast<int>(fminf(fmaxf(steps, least), greatest)));
  }
};

struct Dequantize {
  enum { kY, kX, kScale, kZero };
  Granule scales, zeros;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int64_t steps = a[kX].Integer(i) - a[kZero].Integer(zeros.At(i));
    a[kY].Set(i, static_cast<float>(steps) * a[kScale][scales.At(i)]);
  }
};

// cuBLASLt multiplies only signed bytes, so this much is taken from unsigned ones.
inline constexpr int kUnsignedShift = 128;
struct ToSignedBytes {
  enum { kY, kX };
  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    a[kY].SetInteger(i, a[kX].Integer(i) - kUnsignedShift);
  }
};

// Of each row of signed bytes.
struct ByteSums {
  enum { kSums, kX };
  int depth;

  GRAPNEL_DEVICE void operator()(int row, const Arguments& a) const {
    int sum = 0;
    for (int k = 0; k < depth; ++k) sum += a[kX].As<int8_t>(row * depth + k);
    a[kSums].As<int32_t>(row) = sum;
  }
};

// [rows, depth] by [columns, depth], both of signed bytes. It is the oracle for cuBLASLt's.
struct DirectByteMatMul {
  enum { kY, kA, kB };
  int depth, columns;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int row = i / columns * depth, column = i % columns * depth;
    int sum = 0;
    for (int k = 0; k < depth; ++k) sum += a[kA].As<int8_t>(row + k) * a[kB].As<int8_t>(column + k);
    a[kY].As<int32_t>(i) = sum;
  }
};

// The library sums (x - shift) * w, and the product of the reals needs (x - zero) * w. The two
// differ by (zero - shift) times the sum of that column's weights.
struct ScaleByteProducts {
  enum { kY, kSums, kWeightSums, kZero, kScale, kWeightScales };
  int columns, shift;
  Granule weight_scales;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int64_t sum =
        a[kSums].Integer(i) - (a[kZero].Integer(0) - shift) * a[kWeightSums].Integer(i % columns);
    a[kY].Set(i, static_cast<float>(sum) * (a[kScale][0] * a[kWeightScales][weight_scales.At(i)]));
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_QUANTIZED_H_
