#include "kernels/cpu/quantized/finisher.h"

#include <algorithm>

namespace grapnel::cpu {

Finisher::Finisher(const Task& task, const QuantizedProduct& product, bool scales_sums,
                   ScratchLayout& scratch)
    : epilogue_(product.epilogue),
      columns_(product.columns()),
      x_scale_(scales_sums ? product.x.scale : -1),
      own_bias_(epilogue_.bias < 0 ? columns_ : 0),
      y_type_(task.out[0].dtype),
      term_type_(epilogue_.term.zero < 0 ? DType::kU8 : task.in[epilogue_.term.zero].dtype()),
      side_type_(epilogue_.side.values < 0 ? DType::kF32 : task.in[epilogue_.side.values].dtype()) {
  for (const int scale :
       {scales_sums ? product.w.scale : -1, product.input_factors, epilogue_.scale}) {
    if (scale >= 0) scales_.emplace_back(scale, task.in[scale].shape().elements() != 1);
  }
  const auto is_constant = [&](int operand) { return operand < 0 || task.in[operand].constant; };
  if (is_constant(x_scale_) && std::ranges::all_of(scales_, is_constant, &Scale::first)) {
    constant_factors_.resize(columns_);
    MultiplyScales([&](int operand) { return task.Constant(operand); }, constant_factors_.data());
  } else {
    factors_at_ = scratch.ReserveFloats(columns_);
  }
  if (epilogue_.result_factors < 0) return;
  const float* given = task.Constant(epilogue_.result_factors);
  for (int64_t i = 0; i < columns_; ++i)
    result_factors_.push_back(epilogue_.divides_result ? 1 / given[i] : given[i]);
  if (!constant_factors_.empty() && is_constant(epilogue_.bias) &&
      is_constant(epilogue_.result.scale) && is_constant(epilogue_.result.zero) &&
      epilogue_.side.values < 0 && IsClamp(epilogue_.activation))
    FoldResultFactors(task);
}

// relu(y) f = relu(y f) for a positive f, which can then join the sums' factors and the bias. That
// leaves a plain epilogue, which is applied in registers. A Relu6 is a Relu where 6 f lies at or
// beyond the largest byte, as it does when the ranges were measured after the Relu6.
void Finisher::FoldResultFactors(const Task& task) {
  const ByteCode code = CodeOf(*task.Constant(epilogue_.result.scale),
                               task.in[epilogue_.result.zero].constant->data<uint8_t>(), y_type_);
  const float steps = static_cast<float>((code.is_signed ? INT8_MAX : UINT8_MAX) - code.zero);
  const bool has_ceiling = epilogue_.activation == UnaryKind::kRelu6;
  const auto folds = [&](float factor) {
    return factor > 1e-10F && factor < 1e10F &&
           (!has_ceiling || 6 * factor > (steps - 0.25F) * code.scale);
  };
  if (code.scale <= 0 || !std::ranges::all_of(result_factors_, folds)) return;
  if (epilogue_.bias >= 0)
    own_bias_.assign(task.Constant(epilogue_.bias), task.Constant(epilogue_.bias) + columns_);
  for (int64_t i = 0; i < columns_; ++i)
    constant_factors_[i] *= result_factors_[i], own_bias_[i] *= result_factors_[i];
  result_factors_.clear();
  if (has_ceiling) epilogue_.activation = UnaryKind::kRelu;
}

Finishing Finisher::Begin(const Buffers& buffers) const {
  const float* factors = constant_factors_.data();
  if (constant_factors_.empty()) {
    factors = buffers.Scratch(factors_at_);
    MultiplyScales([&](int operand) { return buffers.In(operand); }, buffers.Scratch(factors_at_));
  }
  ByteCode side = CodeOf(buffers, epilogue_.side.scale, epilogue_.side.zero, side_type_);
  if (epilogue_.side_scale >= 0) side.scale *= *buffers.In(epilogue_.side_scale);
  return {.factors = factors,
          .bias = own_bias_.empty() ? buffers.In(epilogue_.bias) : own_bias_.data(),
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
          .result_factors = result_factors_.empty() ? nullptr : result_factors_.data(),
          .y = buffers.out[0],
          .y_is_bytes = y_type_ != DType::kF32,
          .y_code = CodeOf(buffers, epilogue_.result.scale, epilogue_.result.zero, y_type_),
          .side_stride = epilogue_.side_is_row ? 0 : columns_,
          .y_stride = columns_};
}

void Finisher::MultiplyScales(absl::FunctionRef<const float*(int)> values_of,
                              float* factors) const {
  std::fill_n(factors, columns_, x_scale_ < 0 ? 1 : *values_of(x_scale_));
  for (const auto& [scale, steps] : scales_)
    Rows().binary(BinaryKind::kMul, 0, factors, true, values_of(scale), steps, factors, columns_);
}

}  // namespace grapnel::cpu
