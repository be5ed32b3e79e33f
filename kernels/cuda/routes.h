#ifndef GRAPNEL_KERNELS_CUDA_ROUTES_H_
#define GRAPNEL_KERNELS_CUDA_ROUTES_H_

#include <functional>
#include <string>
#include <vector>

#include "kernels/cuda/task.h"

namespace grapnel::cuda {

// One way to put a product, attention or a norm to a library. `write` takes the task's slots
// afresh, since the tuner tries it on buffers of its own.
struct Route {
  std::string name;
  LibraryCall call;
  std::function<void(const Task&, const Engine&, Recipe&)> write;
  std::optional<LibraryCall> preceding_call;  // Runs first, on the same arguments.

  // Those of `call`. Each starts with the first engine that the preceding call is offered.
  EngineList Engines(Gpu& gpu, const StoredEngine& only) const;
};

std::vector<Route> RoutesOf(const Task& task);

std::vector<Route> ConvolutionRoutes(const Task& task);
std::vector<Route> MatMulRoutes(const Task& task);
// There are none unless it is in 16 bits.
std::vector<Route> AttentionRoutes(const Task& task);
std::vector<Route> NormRoutes(const Task& task);

inline bool IsProduct(const Op& op) {
  return Holds<op::MatMul, op::Conv, op::ConvBackpropInput, op::ConvBackpropFilter>(op);
}
// Each is true of the gradient too.
inline bool IsAttention(const Op& op) {
  const auto* composite = std::get_if<op::Composite>(&op);
  return composite != nullptr ? composite->kind == CompositeKind::kAttention
                              : Holds<op::AttentionGrad>(op);
}
inline bool IsNorm(const Op& op) {
  const auto* composite = std::get_if<op::Composite>(&op);
  return composite != nullptr ? composite->kind == CompositeKind::kLayerNorm ||
                                    composite->kind == CompositeKind::kRmsNorm
                              : Holds<op::NormGrad>(op);
}

void WriteDirectConvolution(const Task& task, Recipe& recipe);
void WriteDirectMatMul(const Task& task, Recipe& recipe);
// Whether a matmul, or attention, has so few rows that a fast kernel of ours takes it.
bool HasFewRows(const Task& task);
bool HasFewQueries(const Task& task);

// The type that a library multiplies in.
Element ProductElement(const Task& task);

// Whether a fused activation must be shown to keep a NaN and an infinity.
bool MustKeepNan(const Task& task, UnaryKind activation);
// Empty if the op has no epilogue, or one that no library may take.
std::optional<LibraryEpilogue> FusibleEpilogue(const Task& task);
// Calls an engine on staged factors, with the task's epilogue operands if `fused`.
void WriteCall(const Task& task, const Engine& engine, bool fused, std::vector<Slot> slots,
               Recipe& recipe);

// Where a product of this type goes: the task's output if it can be, and otherwise a temporary.
Slot CoreSlot(const Task& task, Element element, Recipe& recipe);
// Turns the product into the task's outputs.
void FinishProduct(const Task& task, Slot core, bool fused, Recipe& recipe);

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_ROUTES_H_
