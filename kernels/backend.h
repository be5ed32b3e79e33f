#ifndef GRAPNEL_KERNELS_BACKEND_H_
#define GRAPNEL_KERNELS_BACKEND_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/ops.h"
#include "graph/types/facts.h"
#include "plan/kernel_choice.h"

namespace grapnel {

class PackedWeights;
class SeedSeries;

// A valid op with static shapes.
struct Problem {
  Op op;
  std::vector<Facts> in;
  std::vector<Type> out;
  // The elements from one pixel to the next, where the memory plan has nested an operand or the
  // first output in a Concat. Zero or absent for dense tensors.
  Ints in_pitches;
  int64_t out_pitch = 0;
  std::string name;                         // Of its node.
  PackedWeights* packed_weights = nullptr;  // Null if it shares none.
  std::shared_ptr<SeedSeries> seeds;        // If null, a random op starts a series of its own.
  KernelChoice kernel;

  Ints InSizes(size_t operand) const { return in[operand].shape().sizes(); }
  Ints OutSizes(size_t output = 0) const { return out[output].shape.sizes(); }
};

// Operands are aligned to their elements, and scratch to kAlignment. The first output may be an
// operand that OverwritableOperands() lists.
struct Buffers {
  absl::Span<const void* const> in;
  absl::Span<void* const> out;
  std::byte* scratch = nullptr;
  std::span<const std::byte> streamed_next;  // Of the next kernel that has any, if that is known.

  // Null for operand -1.
  const float* In(int operand) const {
    return operand < 0 ? nullptr : static_cast<const float*>(in[operand]);
  }
  float* Out(int output = 0) const { return static_cast<float*>(out[output]); }
  template <typename T = float>
  T* Scratch(int64_t offset = 0) const {
    return reinterpret_cast<T*>(scratch + offset);
  }
};

struct Kernel {
  std::function<absl::Status(const Buffers&)> run;
  int64_t scratch_bytes = 0;
  int64_t packed_bytes = 0;  // Of the constants that it keeps in a form of its own.
  std::string engine;        // What a library chose, if one runs it.
  int unread_operand = -1;   // A constant that it has packed. A run may pass null for it.
  // It keeps nothing of its large constants, if a run passes the address() of each. So it serves
  // any node that differs only in their numbers.
  bool takes_other_weights = false;
  // Weights that its threads read once, each an equal share from the start, and wait for.
  std::span<const std::byte> streamed;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Prepares the kernel that the problem names, and packs constant operands once. Unimplemented
  // means that a library refused after all, or that a plugin leaves the problem to others.
  virtual absl::StatusOr<Kernel> Prepare(const Problem& problem) = 0;

  // Called before each run of a whole graph, on the thread that makes it.
  virtual void BeginRun() {}
};

}  // namespace grapnel

#endif  // GRAPNEL_KERNELS_BACKEND_H_
