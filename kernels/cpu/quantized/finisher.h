#ifndef GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHER_H_
#define GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHER_H_

#include "base/status.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/quantized/loops.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/cpu/vector/rows.h"
#include "plan/ops/quantized_products.h"

namespace grapnel::cpu {

// Reads a tensor's scale and zero point, which may change from run to run.
inline ByteCode CodeOf(const Buffers& buffers, int scale, int zero, DType dtype) {
  ByteCode code{scale < 0 ? 1 : *buffers.In(scale), 0, dtype != DType::kU8};
  if (zero >= 0) code.zero = *static_cast<const uint8_t*>(buffers.in[zero]);
  if (code.is_signed && code.zero > INT8_MAX) code.zero -= 256;
  return code;
}

// Turns a quantized product's sums into its result.
class Finisher {
 public:
  // Without `scales_sums`, the scales of x and w are in the sums already.
  Finisher(const Task& task, const QuantizedProduct& product, bool scales_sums,
           ScratchLayout& scratch)
      : epilogue_(product.epilogue),
        columns_(product.columns()),
        x_scale_(scales_sums ? product.x.scale : -1),
        factors_at_(scratch.ReserveFloats(columns_)),
        zeros_(epilogue_.bias < 0 ? columns_ : 0),
        y_type_(task.out[0].dtype),
        term_type_(epilogue_.term.zero < 0 ? DType::kU8 : task.in[epilogue_.term.zero].dtype()),
        side_type_(epilogue_.side.values < 0 ? DType::kF32
                                             : task.in[epilogue_.side.values].dtype()) {
    for (const int scale : {scales_sums ? product.w.scale : -1, epilogue_.scale}) {
      if (scale >= 0) scales_.emplace_back(scale, task.in[scale].shape().elements() != 1);
    }
    // What one thread writes during a run, the others must fetch from its cache.
    const auto is_constant = [&](int operand) { return operand < 0 || task.in[operand].constant; };
    if (is_constant(x_scale_) && std::ranges::all_of(scales_, is_constant, &Scale::first)) {
      constant_factors_.resize(columns_);
      MultiplyScales([&](int operand) { return task.Constant(operand); }, constant_factors_.data());
    }
  }

  // Once a run. The result lacks the fields that Apply() sets.
  Finishing Begin(const Buffers& buffers) const {
    float* factors = buffers.Scratch(factors_at_);
    if (constant_factors_.empty())
      MultiplyScales([&](int operand) { return buffers.In(operand); }, factors);
    ByteCode side = CodeOf(buffers, epilogue_.side.scale, epilogue_.side.zero, side_type_);
    if (epilogue_.side_scale >= 0) side.scale *= *buffers.In(epilogue_.side_scale);
    return {.factors = constant_factors_.empty() ? factors : constant_factors_.data(),
            .bias = epilogue_.bias < 0 ? zeros_.data() : buffers.In(epilogue_.bias),
            .bias_last = epilogue_.bias_last,
            .term_code = epilogue_.term.scale < 0
                             ? std::nullopt
                             : std::optional(CodeOf(buffers, epilogue_.term.scale,
                                                    epilogue_.term.zero, term_type_)),
            .side = buffers.In(epilogue_.side.values),
            .side_is_bytes = side_type_ != DType::kF32,
            .side_code = side,
            .activation = epilogue_.activation,
            .alpha = epilogue_.alpha,
            .y = buffers.out[0],
            .y_is_bytes = y_type_ != DType::kF32,
            .y_code = CodeOf(buffers, epilogue_.result.scale, epilogue_.result.zero, y_type_),
            .side_stride = epilogue_.side_is_row ? 0 : columns_,
            .y_stride = columns_};
  }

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

  void MultiplyScales(absl::FunctionRef<const float*(int)> values_of, float* factors) const {
    std::fill_n(factors, columns_, x_scale_ < 0 ? 1 : *values_of(x_scale_));
    for (const auto& [scale, steps] : scales_)
      Rows().binary(BinaryKind::kMul, 0, factors, true, values_of(scale), steps, factors, columns_);
  }

  QuantizedEpilogue epilogue_;
  int64_t columns_;
  int x_scale_;
  int64_t factors_at_;
  std::vector<float> zeros_, constant_factors_;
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
  const int64_t packed_bytes = product.packed_bytes();
  return Infallible(std::move(product), scratch.bytes(), packed_bytes);
}

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_QUANTIZED_FINISHER_H_
