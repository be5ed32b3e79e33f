#ifndef GRAPNEL_PLAN_TABLES_GPU_STORAGE_H_
#define GRAPNEL_PLAN_TABLES_GPU_STORAGE_H_

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "plan/kernel_choice.h"

// How a GPU keeps the values between its kernels, which are given by node id.

namespace grapnel {

// The f32 values that are stored in 16 bits when products multiply in 16 bits.
absl::StatusOr<absl::flat_hash_set<const Value*>> ValuesToNarrow(
    const Graph& graph, const std::vector<KernelChoice>& kernels);

// The channels-last images that are stored channels first when tensor cores are not allowed. Only
// forward convolutions write and read them.
absl::flat_hash_set<const Value*> ValuesToStoreChannelsFirst(
    const Graph& graph, const std::vector<KernelChoice>& kernels);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_TABLES_GPU_STORAGE_H_
