#include <algorithm>

#include "graph/composite.h"
#include "graph/op_traits.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/quantized/finisher.h"
#include "kernels/cpu/rows.h"

namespace grapnel::cpu {

// Takes every step on one stretch of elements while that is in the first cache.
Prepared ChainKernel(const Task& task) {
  const auto& composite = std::get<op::Composite>(task.op);
  constexpr int64_t kStretch = 1024;
  const int64_t operands = std::ssize(task.in),
                thread_floats = std::ssize(*composite.steps) * kStretch;
  std::vector<bool> steps(operands + composite.steps->size(), true);  // False for a single number.
  for (int64_t i = 0; i < operands; ++i) steps[i] = task.in[i].shape().elements() != 1;
  std::vector<DType> dtypes(operands);
  std::ranges::transform(task.in, dtypes.begin(), &Facts::dtype);
  const auto run = [=, count = task.Elements(),
                    y_bytes = SizeOf(task.out[0].dtype)](const Buffers& buffers) {
    ParallelFor(count, std::ssize(*composite.steps), [&](int64_t begin, int64_t end, int part) {
      const RowKernels& rows = Rows();
      float* results = buffers.Scratch() + part * thread_floats;
      for (int64_t at = begin; at < end; at += kStretch) {
        const auto read = [&](int64_t value) -> const float* {
          return value < operands ? buffers.In(value) + (steps[value] ? at : 0)
                                  : results + (value - operands) * kStretch;
        };
        const int64_t length = std::min(kStretch, end - at);
        float* y = results;
        for (const CompositeStep& step : *composite.steps) {
          if (&step == &composite.steps->back())
            y = reinterpret_cast<float*>(static_cast<char*>(buffers.out[0]) + at * y_bytes);
          const int64_t a = step.operands.front(), b = step.operands.back();
          if (const auto* unary = std::get_if<op::Unary>(&step.op))
            rows.unary(unary->kind, unary->alpha, read(a), y, length);
          if (const auto* binary = std::get_if<op::Binary>(&step.op))
            rows.binary(binary->kind, binary->alpha, read(a), steps[a], read(b), steps[b], y,
                        length);
          if (Holds<op::Quantize, op::Dequantize>(step.op)) {
            const ByteCode code =
                CodeOf(buffers, static_cast<int>(step.operands[1]), static_cast<int>(b), dtypes[b]);
            Holds<op::Quantize>(step.op)
                ? Quantized().quantize(read(a), code, reinterpret_cast<uint8_t*>(y), length)
                : Quantized().dequantize(static_cast<const uint8_t*>(buffers.in[a]) + at, code, y,
                                         length);
          }
          y = results + (&step - composite.steps->data() + 1) * kStretch;
        }
      }
    });
  };
  return Infallible(run, thread_floats * ThreadCount() * int64_t{sizeof(float)});
}

// The steps' results lie in scratch memory.
Prepared StepByStep(const Task& task) {
  const auto& composite = std::get<op::Composite>(task.op);
  ASSIGN_OR_RETURN(const std::vector<Facts> values, InferComposite(composite, Operands(task.in)));
  ScratchLayout scratch;
  std::vector<Kernel> kernels;
  Ints offsets;
  int64_t inner_bytes = 0, packed_bytes = 0;
  for (const CompositeStep& step : *composite.steps) {
    const Type& result = values[task.in.size() + kernels.size()].type;
    const Problem problem{.op = step.op,
                          .in = OperandsOf(step, values),
                          .out = {result},
                          .packed_weights = task.packed_weights,
                          .kernel = task.kernel.steps[kernels.size()]};
    ASSIGN_OR_RETURN(kernels.emplace_back(), PrepareTask({problem, task.threads}));
    inner_bytes = std::max(inner_bytes, kernels.back().scratch_bytes);
    packed_bytes += kernels.back().packed_bytes;
    offsets.push_back(
        scratch.Reserve(kernels.size() < composite.steps->size() ? result.bytes() : 0));
  }
  const int64_t inner_at = scratch.Reserve(inner_bytes);
  const auto run = [=](const Buffers& buffers) {
    std::vector<const void*> known(buffers.in.begin(), buffers.in.end());
    for (size_t i = 0; i < kernels.size(); ++i) {
      void* result = i + 1 < kernels.size() ? buffers.scratch + offsets[i] : buffers.out[0];
      RETURN_IF_ERROR(kernels[i].run(
          {OperandsOf((*composite.steps)[i], known), {&result, 1}, buffers.scratch + inner_at}));
      known.push_back(result);
    }
    return absl::OkStatus();
  };
  return Kernel{run, scratch.bytes(), packed_bytes};
}

}  // namespace grapnel::cpu
