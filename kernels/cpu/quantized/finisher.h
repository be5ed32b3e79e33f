#ifndef GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHER_H_
#define GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHER_H_

#include "base/status.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/quantized/loops.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/cpu/vector/rows.h"
#include "plan/ops/quantized_products.h"

namespace grapnel::cpu {

// `zero` is the zero point's byte, or null for 0.
inline ByteCode CodeOf(float scale, const void* zero, DType dtype) {
  ByteCode code{scale, zero == nullptr ? 0 : *static_cast<const uint8_t*>(zero),
                dtype != DType::kU8};
  if (code.is_signed && code.zero > INT8_MAX) code.zero -= 256;
  return code;
}
// Reads a tensor's scale and zero point, which may change from run to run.
inline ByteCode CodeOf(const Buffers& buffers, int scale, int zero, DType dtype) {
  return CodeOf(scale < 0 ? 1 : *buffers.In(scale), zero < 0 ? nullptr : buffers.in[zero], dtype);
}

// -a sum(w - b) for each column, where a is the zero point of x once that is made unsigned. It
// wraps around as the sums do.
inline void FindFirstSums(ByteCode x, const int32_t* column_sums, int64_t columns,
                          int32_t* first_sums) {
  const uint32_t unsigned_zero = x.zero + (x.is_signed ? 128 : 0);
#pragma omp simd
  for (int64_t i = 0; i < columns; ++i)
    first_sums[i] = static_cast<int32_t>(-unsigned_zero * column_sums[i]);
}

// Turns a quantized product's sums into its result.
class Finisher {
 public:
  // Without `scales_sums`, the scales of x and w are in the sums already.
  Finisher(const Task& task, const QuantizedProduct& product, bool scales_sums,
           ScratchLayout& scratch);

  // Once a run. The result lacks the fields that Apply() sets.
  Finishing Begin(const Buffers& buffers) const;

  // Starts loading what Apply() will read and write, which the processor would not foresee.
  static void Prefetch(const Finishing& f, Span rows, Span columns) {
    const auto prefetch = [&](const void* data, int64_t stride, int64_t size) {
      const char* row =
          static_cast<const char*>(data) + (rows.begin * stride + columns.begin) * size;
      // It does foresee short rows, which share cache lines.
      for (int64_t i = stride * size > 2 * kAlignment ? rows.size() : 0; i > 0;
           --i, row += stride * size) {
        for (int64_t at = 0; at < columns.size() * size; at += kAlignment)
          __builtin_prefetch(row + at);
      }
    };
    if (f.side != nullptr && f.side_stride != 0)
      prefetch(f.side, f.side_stride, f.side_is_bytes ? 1 : sizeof(float));
    prefetch(f.y, f.y_stride, f.y_is_bytes ? 1 : sizeof(float));
  }

  static Finishing PartOf(Finishing f, Span rows, Span columns) {
    f.rows = rows.size(), f.width = columns.size();
    f.factors += columns.begin, f.bias += columns.begin;
    if (f.result_factors != nullptr) f.result_factors += columns.begin;
    if (f.side != nullptr)
      f.side = static_cast<const char*>(f.side) +
               (rows.begin * f.side_stride + columns.begin) * (f.side_is_bytes ? 1 : sizeof(float));
    f.y = static_cast<char*>(f.y) +
          (rows.begin * f.y_stride + columns.begin) * (f.y_is_bytes ? 1 : sizeof(float));
    return f;
  }
  static void Apply(const QuantizedLoops& loops, const Finishing& f, OutRows sums, Span rows,
                    Span columns) {
    Finishing part = PartOf(f, rows, columns);
    part.sums = sums;
    loops.finish(part);
  }

 private:
  using Scale = std::pair<int, bool>;  // An operand, and whether it has a number for each column.

  void MultiplyScales(absl::FunctionRef<const float*(int)> values_of, float* factors) const;
  void FoldResultFactors(const Task& task);

  QuantizedEpilogue epilogue_;
  int64_t columns_;
  int x_scale_;
  int64_t factors_at_ = 0;
  // What one thread writes during a run, the others must fetch from its cache. So these rows are
  // made once where they can be, and are otherwise empty.
  std::vector<float> constant_factors_, own_bias_, result_factors_;
  DType y_type_, term_type_, side_type_;
  std::vector<Scale> scales_;
};

// A constant filter of small integers, by depth and column.
class StoredFilter {
 public:
  StoredFilter(const Task& task, const QuantizedProduct& product)
      : bytes_(task.in[product.w.values].constant->data<uint8_t>()),
        is_signed_(task.in[product.w.values].dtype() != DType::kU8 &&
                   task.in[product.w.values].dtype() != DType::kU4),
        depth_step_(product.filter_is_transposed ? 1 : product.columns()),
        column_step_(product.filter_is_transposed ? product.depth() : 1),
        zeros_(product.w.zero < 0 ? nullptr : task.in[product.w.zero].constant->data<uint8_t>()),
        has_one_zero_(product.w.zero < 0 || task.in[product.w.zero].shape().elements() == 1) {}

  bool is_signed() const { return is_signed_; }
  int64_t Position(int64_t k, int64_t column) const {
    return k * depth_step_ + column * column_step_;
  }
  int At(int64_t k, int64_t column) const { return Decode(bytes_[Position(k, column)]); }
  int Zero(int64_t granule) const {
    return zeros_ == nullptr ? 0 : Decode(zeros_[has_one_zero_ ? 0 : granule]);
  }
  // Whether any column still has a zero point once the weights are made signed.
  bool HasZeros(int64_t columns) const {
    for (int64_t column = 0; column < columns; ++column) {
      if (Zero(column) != (is_signed_ ? 0 : 128)) return true;
    }
    return false;
  }

 private:
  int Decode(uint8_t byte) const { return is_signed_ ? (byte ^ 0x80) - 0x80 : byte; }

  const uint8_t* bytes_;
  bool is_signed_;
  int64_t depth_step_, column_step_;
  const uint8_t* zeros_;
  bool has_one_zero_;
};

// Makes a product, which reserves its scratch memory, and has it pack its weights.
template <typename QuantizedKernel>
Prepared PackedKernel(const Task& task, const auto&... plans) {
  ScratchLayout scratch;
  QuantizedKernel product(task, plans..., scratch);
  RETURN_IF_ERROR(product.Pack(task));
  Kernel kernel{.scratch_bytes = scratch.bytes(), .packed_bytes = product.packed_bytes()};
  if constexpr (requires { product.streamed(); }) kernel.streamed = product.streamed();
  kernel.run = Infallible(std::move(product)).run;
  return kernel;
}

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHER_H_
