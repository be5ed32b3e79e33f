#ifndef GRAPNEL_KERNELS_CPU_FAMILIES_H_
#define GRAPNEL_KERNELS_CPU_FAMILIES_H_

#include <optional>
#include <utility>

#include "base/memory.h"
#include "base/overloaded.h"
#include "base/status.h"
#include "costs/device.h"
#include "kernels/backend.h"

namespace grapnel::cpu {

using Prepared = absl::StatusOr<Kernel>;

struct Task : Problem {
  Device device;
  bool keeps_nan = false;  // Rules out Winograd, and oneDNN's activations.

  int64_t Elements(int output = 0) const { return out[output].shape.elements().value(); }
  int64_t Channels() const { return OutSizes().empty() ? 1 : OutSizes().back(); }
  // Null unless the operand is a constant.
  const float* Constant(int operand) const {
    return in[operand].constant ? in[operand].constant->data<float>() : nullptr;
  }
};

// Each is empty for the ops of other families. Movement takes any type; the rest take f32 with
// channels last, and no empty tensors.
std::optional<Prepared> Movement(const Task& task);
std::optional<Prepared> Elementwise(const Task& task);
std::optional<Prepared> Reductions(const Task& task);
std::optional<Prepared> Winograd(const Task& task);  // Empty too where it does not pay.
std::optional<Prepared> Convolutions(const Task& task);
std::optional<Prepared> MatMuls(const Task& task);
std::optional<Prepared> Windows(const Task& task);
std::optional<Prepared> Normalization(const Task& task);

// Runs another layout, f16 or qi8 by converting to and from what `prepare` takes.
Prepared Adapt(const Task& task, Prepared (*prepare)(const Task&));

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
Kernel Infallible(std::string algorithm, auto run, int64_t scratch_bytes = 0) {
  return {std::move(algorithm),
          [run = std::move(run)](const Buffers& buffers) {
            run(buffers);
            return absl::OkStatus();
          },
          scratch_bytes};
}

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_FAMILIES_H_
