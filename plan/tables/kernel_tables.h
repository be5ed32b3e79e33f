#ifndef GRAPNEL_PLAN_TABLES_KERNEL_TABLES_H_
#define GRAPNEL_PLAN_TABLES_KERNEL_TABLES_H_

#include <optional>
#include <string_view>
#include <vector>

#include "plan/kernel_choice.h"

// What each backend can run, without asking its libraries. All take a valid op with static types.

namespace grapnel {

// The CPU's kernel that is there for any sizes. Our own convolutions compete with it; their
// candidates are in direct.h and winograd.h.
KernelId GeneralCpuKernel(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out);

// What the GPU has no kernel for, as in "this element type". Empty if it has one.
std::optional<std::string_view> GpuRefusal(const Op& op, const std::vector<Facts>& in,
                                           const std::vector<Type>& out);
// For an op that is not refused.
KernelId GpuKernel(const Op& op);

// Whether each output is a fixed walk over the operands' elements, of any type.
bool IsStridedCopy(const Op& op, const std::vector<Facts>& in);

// Whether there is an empty tensor among those that a kernel computes with.
bool ComputesOnEmpty(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out);

// A reduction over the middle of three axes.
struct ReducedExtents {
  int64_t outer = 1, reduced = 1, inner = 1;
};
// For Reduce. Empty if its axes are computed, or if a kept axis lies between them.
std::optional<ReducedExtents> ExtentsOfReduction(const std::vector<Facts>& in);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_TABLES_KERNEL_TABLES_H_
