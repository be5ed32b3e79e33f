#ifndef GRAPNEL_PLAN_RUNTIMES_RUNTIME_TABLE_H_
#define GRAPNEL_PLAN_RUNTIMES_RUNTIME_TABLE_H_

#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "plan/execution_plan.h"
#include "plan/runtimes/node_kinds.h"
#include "plan/runtimes/runtime.h"
#include "plan/runtimes/storage_plan.h"

// What each runtime launches for a graph on a card, and the memory that it takes. Nothing here
// runs: it is a model of other people's software, for prices.

namespace grapnel {

struct RuntimeRules {
  // An elementwise result stays in registers on its way to any kernel that is not a library's.
  // Otherwise that holds only among the parts of what the model's file had as one op.
  bool fuses_neighbours;
  // Weights stay in fp32, and each op has a type of its own. Otherwise all is narrowed beforehand.
  bool autocasts;
  // cuDNN transposes the images of a channels-first convolution around its tensor-core kernel.
  bool converts_layouts;
  // Products write into their concatenation, and a cache of keys grows where it lies.
  bool concatenates_in_place;
  bool overwrites_operands;
  bool converts_as_it_loads;  // A product needs no cast before it.
  bool skips_causal_masks;    // Attention is told of the triangle, which is never made.
  bool merges_products;       // As merged_launches.h says. A norm also does the sum before it.
  bool attends_over_pages;    // Attention's own call rotates the new tokens, and stores them.
  bool realizes_wide_reads;   // Inductor's rule for what several kernels read, in runtime_table.cc.

  static RuntimeRules Of(Runtime runtime);
};

// The bytes of an element in products: 4, 2 or 1.
struct CardTypes {
  int product_bytes = 4;
  bool on_tensor_cores = false;
  bool stores_halves = false;  // As in Device.
  Storage storage;
  bool narrows_each_step = false;  // As in StoragePlan.
  bool convolves_in_tf32 = false;  // As PyTorch does in fp32, unless it is told not to.
};

struct CardLaunch {
  CardKernel kernel;
  double bytes = 0;
  double weight_bytes = 0;  // Of those, the weights and the cache of keys, which are read cold.
};

struct NodeLaunches {
  // None for a view, and for an op that is done within another's kernel.
  std::optional<CardLaunch> own;
  absl::InlinedVector<CardLaunch, 2> helpers;  // The casts and copies around it.
  MaskShape mask;
  // For a product with one matrix, with those that were merged into it.
  std::optional<LinearSizes> linear;
  NarrowFormat format = NarrowFormat::kWide;  // Of its weights, or of experts'.
};

struct RuntimePlan {
  ExecutionPlan plan;
  std::vector<NodeLaunches> launches;  // By node id. Those that are not plannable have none.
  int64_t scratch_bytes = 0;           // The most that one node's helpers write.
};
absl::StatusOr<RuntimePlan> PlanForRuntime(const Graph& graph, Runtime runtime, CardTypes types);
// The same without its memory, and in any valid order.
absl::StatusOr<RuntimePlan> LaunchesForRuntime(const Graph& graph, Runtime runtime,
                                               CardTypes types);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_RUNTIMES_RUNTIME_TABLE_H_
