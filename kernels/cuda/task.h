#ifndef GRAPNEL_KERNELS_CUDA_TASK_H_
#define GRAPNEL_KERNELS_CUDA_TASK_H_

#include <vector>

#include "graph/addressing/geometry.h"
#include "kernels/backend.h"
#include "kernels/cuda/recipe.h"
#include "plan/target.h"

namespace grapnel::cuda {

struct MathMode {
  Precision precision = Precision::kFp32;
  bool winograd = true;
};

// A problem, and where its tensors are. An f32 tensor may be stored in a narrower element.
struct Task : Problem {
  std::vector<Slot> operands, outputs;
  MathMode math;

  Slot In(int operand) const { return operand < 0 ? Slot() : operands[operand]; }
  Slot Out(int output = 0) const { return outputs[output]; }
  int64_t Elements(int output = 0) const { return Product(OutSizes(output)); }
  int64_t Channels() const { return OutSizes().empty() ? 1 : OutSizes().back(); }
};

// Each writes the task's launches, and is false for the ops of other families. All but Movement
// take channels last.
bool WriteMovement(const Task& task, Recipe& recipe);
bool WriteElementwise(const Task& task, Recipe& recipe);
bool WriteReduction(const Task& task, Recipe& recipe);
bool WriteWindow(const Task& task, Recipe& recipe);
bool WriteIndexing(const Task& task, Recipe& recipe);
bool WriteQuantization(const Task& task, Recipe& recipe);

// With our own kernels alone, for an op of any family.
void WriteOwn(const Task& task, Recipe& recipe);

// Calls `write` with each step of a composite or a fused gradient, whose results it puts in
// temporaries.
using StepWriter = absl::FunctionRef<absl::Status(const Task&)>;
absl::Status ForEachStep(const Task& task, Recipe& recipe, StepWriter write);
// The same for an integer product, whose matmul is then one of signed bytes.
absl::Status WriteIntegerProduct(const Task& task, Recipe& recipe, StepWriter write);

// Whether it is a norm over the last axis, with a scale and a bias for each column.
bool IsRowNorm(const Task& task);
// Each is one fast kernel, and is false if that is not allowed or does not take the task.
bool WriteChain(const Task& task, const std::vector<CompositeStep>& steps, Recipe& recipe);
bool WriteRowNorm(const Task& task, Recipe& recipe);
bool WriteFewQueries(const Task& task, Recipe& recipe);

// Steps that the families share.

// The first output is the op's epilogue on `core`, which may be that output. A center and a factor
// per channel replace the epilogue's own bias and scale by batch norm's.
struct Normalizing {
  Slot center, factor, offset;
};
void WriteEpilogue(const Task& task, Slot core, Recipe& recipe, const Normalizing& norm = {});
// That kernel's description and its slots, for a kernel that ends in it.
template <int kLanes>
Affine<kLanes> AffineOf(const Task& task);
std::vector<Slot> AffineSlots(const Task& task, Slot core, const Normalizing& norm = {});
// For `count` groups of lanes, whose channels repeat after every `groups`.
Sweep SweepOf(int64_t count, int64_t groups);

// Over the middle axis of [outer, rows, inner].
struct Extents {
  int64_t outer, rows, inner;
};
void WriteReduce(Slot y, Slot x, ReduceKind kind, Extents extents, Recipe& recipe);
// How many partial results the first launch over so many rows should leave.
int PartsFor(int64_t rows);

Sliding SlidingOf(const Geometry& geometry);

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_TASK_H_
