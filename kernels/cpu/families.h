#ifndef GRAPNEL_KERNELS_CPU_FAMILIES_H_
#define GRAPNEL_KERNELS_CPU_FAMILIES_H_

#include <optional>
#include <utility>

#include "base/memory.h"
#include "base/overloaded.h"
#include "base/status.h"
#include "kernels/backend.h"
#include "kernels/packed_weights.h"
#include "plan/ops/quantized_products.h"

namespace grapnel::cpu {

using Prepared = absl::StatusOr<Kernel>;

struct Task : Problem {
  int threads = 1;

  int64_t Elements(int output = 0) const { return out[output].shape.elements().value(); }
  int64_t Channels() const { return OutSizes().empty() ? 1 : OutSizes().back(); }
  int64_t InPitch(int operand) const {
    return operand < in_pitches.size() && in_pitches[operand] > 0 ? in_pitches[operand]
                                                                  : InSizes(operand).back();
  }
  int64_t OutPitch() const { return out_pitch > 0 ? out_pitch : Channels(); }
  // Null unless the operand is a constant.
  const float* Constant(int operand) const {
    return in[operand].constant ? in[operand].constant->data<float>() : nullptr;
  }
  // These constant operands in a kernel's own form. An operand of -1 is left out.
  absl::StatusOr<std::shared_ptr<std::byte>> Pack(std::initializer_list<int> operands,
                                                  std::string form, int64_t bytes,
                                                  absl::FunctionRef<void(std::byte*)> pack) const {
    std::vector<Tensor> sources;
    for (const int operand : operands) {
      if (operand >= 0) sources.push_back(*in[operand].constant);
    }
    PackedWeights unshared;
    return (packed_weights != nullptr ? *packed_weights : unshared)
        .Get(std::move(sources), std::move(form), bytes, pack);
  }
};

// The kernel that the task names.
Prepared PrepareTask(const Task& task);

// Each is empty for the ops of other families. The first two take other types too; the rest take
// f32 with channels last, and no empty tensors.
std::optional<Prepared> Movement(const Task& task);
std::optional<Prepared> TypedLoops(const Task& task);
std::optional<Prepared> Elementwise(const Task& task);
std::optional<Prepared> Rotations(const Task& task);
std::optional<Prepared> Reductions(const Task& task);

std::optional<Prepared> Convolutions(const Task& task);
std::optional<Prepared> MatMuls(const Task& task);
std::optional<Prepared> Windows(const Task& task);
std::optional<Prepared> Normalization(const Task& task);
std::optional<Prepared> TrainingPasses(const Task& task);
std::optional<Prepared> ByteLoops(const Task& task);

#define GRAPNEL_DECLARE_KERNEL(id, name, prepare, record) Prepared prepare(const Task& task);
GRAPNEL_CPU_KERNELS(GRAPNEL_DECLARE_KERNEL)
#undef GRAPNEL_DECLARE_KERNEL

Prepared IntegerDepthwiseKernel(const Task& task, const IntegerPlan& plan);

// Runs the task's kernel between the copies of its Conversion.
Prepared Adapt(const Task& task);

// An odd number of cache lines, so that rows this far apart fall in different cache sets.
inline int64_t Staggered(int64_t floats) {
  constexpr int64_t kLineFloats = kAlignment / sizeof(float);
  return (CeilDiv(floats, kLineFloats) | 1) * kLineFloats;
}

// Lays out a kernel's scratch memory.
class ScratchLayout {
 public:
  int64_t Reserve(int64_t bytes) {
    return std::exchange(bytes_, bytes_ + RoundUp(bytes, kAlignment));
  }
  int64_t ReserveFloats(int64_t count) { return Reserve(count * int64_t{sizeof(float)}); }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// A kernel that cannot fail.
Kernel Infallible(auto run, int64_t scratch_bytes = 0, int64_t packed_bytes = 0) {
  return {[run = std::move(run)](const Buffers& buffers) {
            run(buffers);
            return absl::OkStatus();
          },
          scratch_bytes, packed_bytes};
}

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_FAMILIES_H_
