#include <algorithm>
#include <cmath>

#include "kernels/cpu/families.h"
#include "kernels/cpu/strided.h"
#include "plan/conversion.h"

namespace grapnel::cpu {
namespace {

// One operand or output, as the caller holds it and as f32 with channels last.
struct FloatCopy {
  int index;
  DType dtype;
  PairedViews views;  // From the source to the target.
  int64_t offset;     // Of the f32 form, in scratch.

  void ToFloats(const void* from, float* to) const {
    const auto widen = [](auto value) { return static_cast<float>(value); };
    if (dtype == DType::kF16) return views.Convert(static_cast<const _Float16*>(from), to, widen);
    if (dtype == DType::kBf16) return views.Convert(static_cast<const Bf16*>(from), to, widen);
    if (dtype == DType::kQI8) return views.Convert(static_cast<const int8_t*>(from), to, widen);
    views.Copy(from, to, sizeof(float));
  }
  void FromFloats(const float* from, void* to) const {
    if (dtype == DType::kF16) {
      return views.Convert(from, static_cast<_Float16*>(to),
                           [](float value) { return static_cast<_Float16>(value); });
    }
    if (dtype == DType::kBf16)
      return views.Convert(from, static_cast<Bf16*>(to), [](float value) { return Bf16(value); });
    if (dtype == DType::kQI8) {
      return views.Convert(from, static_cast<int8_t*>(to), [](float value) {
        return static_cast<int8_t>(
            std::lrint(std::clamp(std::isnan(value) ? 0 : value, -128.0F, 127.0F)));
      });
    }
    views.Copy(from, to, sizeof(float));
  }
};

}  // namespace

Prepared Adapt(const Task& task) {
  const Conversion conversion = *ConversionOf(task.op, task.in, task.out, /*widens=*/true);
  Task inner = task;
  inner.op = conversion.op, inner.in = conversion.in, inner.out = conversion.out;
  inner.kernel.converts = false;
  ScratchLayout scratch;
  std::vector<FloatCopy> inputs, outputs;
  std::vector<std::optional<Tensor>> constants(task.in.size());
  for (const auto& [i, permutation, view] : conversion.operands) {
    const Facts& operand = task.in[i];
    FloatCopy copy{i, operand.dtype(), {view, StridedView::Dense(view.dims)}, 0};
    if (operand.constant) {
      ASSIGN_OR_RETURN(constants[i], Tensor::Allocate(DType::kF32, inner.InSizes(i)));
      copy.ToFloats(operand.constant->data(), constants[i]->mutable_data<float>());
      inner.in[i].constant = constants[i];
    } else {
      copy.offset = scratch.ReserveFloats(Product(view.dims));
      inputs.push_back(copy);
    }
  }
  for (const auto& [i, permutation, view] : conversion.outputs) {
    outputs.push_back({i,
                       task.out[i].dtype,
                       {StridedView::Dense(view.dims), view},
                       scratch.ReserveFloats(task.Elements(i))});
  }

  ASSIGN_OR_RETURN(const Kernel kernel, PrepareTask(inner));
  const int64_t inner_scratch = scratch.Reserve(kernel.scratch_bytes);
  auto run =
      [=, in = std::vector<const void*>(task.in.size()),
       out = std::vector<void*>(task.out.size())](const Buffers& buffers) mutable -> absl::Status {
    for (size_t i = 0; i < in.size(); ++i)
      in[i] = constants[i] ? constants[i]->data() : buffers.in[i];
    std::ranges::copy(buffers.out, out.begin());
    for (const FloatCopy& input : inputs) {
      input.ToFloats(buffers.in[input.index], buffers.Scratch(input.offset));
      in[input.index] = buffers.Scratch(input.offset);
    }
    for (const FloatCopy& output : outputs) out[output.index] = buffers.Scratch(output.offset);
    RETURN_IF_ERROR(kernel.run({in, out, buffers.scratch + inner_scratch}));
    for (const FloatCopy& output : outputs)
      output.FromFloats(buffers.Scratch(output.offset), buffers.out[output.index]);
    return absl::OkStatus();
  };
  return Kernel{std::move(run), scratch.bytes(), kernel.packed_bytes, kernel.engine};
}

}  // namespace grapnel::cpu
