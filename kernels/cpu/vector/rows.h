#ifndef GRAPNEL_KERNELS_CPU_VECTOR_ROWS_H_
#define GRAPNEL_KERNELS_CPU_VECTOR_ROWS_H_

#include <cstdint>

#include "graph/ops.h"
#include "kernels/cpu/vector/rows_of.h"

// Vector loops over contiguous floats. Unless said otherwise, an output may be one of the inputs.

namespace grapnel::cpu {

// activation((x - center) * scale + bias + side_scale * side). Null terms are left out.
struct AffineTerms {
  const float* center = nullptr;
  const float* scale = nullptr;
  float uniform_scale = 1;  // Used where `scale` is null.
  const float* bias = nullptr;
  const float* side = nullptr;
  float side_scale = 1;
  bool bias_last = false;
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;
};

// (x - mean) / sqrt(variance + epsilon) * scale + bias, with the moments of the row itself.
struct NormTerms {
  bool centers;  // Otherwise the mean is taken as zero.
  float epsilon;
  const float *scale, *bias;
};

// The rows that batch norm's gradient reads. dy counts as zero wherever `mask` is not positive.
struct GradientRows {
  const float* dy;
  const float* mask;  // May be null.
  const float* x;
  const float* mean;  // One row.
};

// The rows under a window's taps.
struct Taps {
  const float* const* x;
  const float* const* w;  // Added to x. May be null.
  int64_t count;
};

struct RowKernels {
  void (*unary)(UnaryKind kind, float alpha, const float* x, float* y, int64_t n);
  void (*activate)(UnaryKind kind, float alpha, OutRows y, int64_t rows, int64_t n);
  // An operand that does not step is one number.
  void (*binary)(BinaryKind kind, float alpha, const float* a, bool a_steps, const float* b,
                 bool b_steps, float* y, int64_t n);
  // Sets y to `fill` wherever its flag, as a bool, equals `filled`.
  void (*fill_where)(const uint8_t* flags, bool filled, float fill, float* y, int64_t n);
  void (*affine)(const AffineTerms& terms, const float* x, float* y, int64_t rows, int64_t n);
  // activation(x * scale + bias)
  void (*scale_and_shift)(InRows x, OutRows y, int64_t rows, int64_t n, const float* scale,
                          const float* bias, UnaryKind activation, float alpha);
  float (*sum)(const float* x, int64_t n);
  // The sums in double are exact for equal numbers, whose mean a norm must get exactly.
  double (*sum_in_double)(const float* x, int64_t n);
  float (*extreme)(bool smallest, const float* x, int64_t n);

  // These add to one row of `sums`, and to one of `products`.
  void (*add_rows)(const float* x, int64_t rows, int64_t n, float* sums);
  void (*add_rows_in_double)(const float* x, int64_t rows, int64_t n, double* sums);
  // Of x - center, and of its square.
  void (*add_moments)(const float* x, const float* center, int64_t rows, int64_t n, float* sums,
                      float* products);
  // Of dy, and of dy * (x - mean). Stores dy in `masked` unless that is null.
  void (*add_gradient_moments)(const GradientRows& in, float* masked, int64_t rows, int64_t n,
                               float* sums, float* products);
  // dx = a * dy + b * (x - mean) + c, where b and c may both be null.
  void (*combine_gradient)(const GradientRows& in, const float* a, const float* b, const float* c,
                           float* dx, int64_t rows, int64_t n);

  // With w, NaNs never win and the floor is the lowest float. Without, they spread.
  void (*window_max)(const Taps& taps, float* y, int64_t n);
  void (*window_sum)(const Taps& taps, float scale, float* y, int64_t n);
  // Adds dy to targets[t] for the first largest tap t, or to targets[taps.count], which may be
  // null, where none exceeds the lowest float.
  void (*route_to_max)(const Taps& taps, const float* dy, float* const* targets, int64_t n);

  void (*normalize)(const NormTerms& terms, const float* x, float* y, int64_t rows, int64_t n);
  // Of x + addend, which may be null, for at most 64 rows. The result has a bit for each row that
  // came out as NaN, as one does with a NaN or with no finite maximum. What lies further below the
  // maximum than `least_exponent`, which is at least -104, gives exactly zero.
  uint64_t (*softmax)(InRows x, InRows addend, OutRows y, int64_t rows, int64_t n,
                      float least_exponent);
  // Over one pixel's channels. `squares` has room for n + 2 * radius floats.
  void (*local_response)(const op::Lrn& lrn, const float* x, float* y, int64_t n, float* squares);

  void (*to_f16)(const float* x, _Float16* y, int64_t n);
  void (*from_f16)(const _Float16* x, float* y, int64_t n);
};

// For the widest vectors that this processor has.
const RowKernels& Rows();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_VECTOR_ROWS_H_
