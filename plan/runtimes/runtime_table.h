#ifndef GRAPNEL_PLAN_RUNTIMES_RUNTIME_TABLE_H_
#define GRAPNEL_PLAN_RUNTIMES_RUNTIME_TABLE_H_

#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "plan/execution_plan.h"
#include "plan/runtimes/runtime.h"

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

  static RuntimeRules Of(Runtime runtime);
};

// The bytes of an element in products: 4, 2 or 1.
struct CardTypes {
  int product_bytes = 4;
  bool on_tensor_cores = false;
  bool stores_halves = false;  // As in Device.
};

struct CardLaunch {
  CardKernel kernel;
  double bytes = 0;
  double weight_bytes = 0;  // Of those.
};

struct NodeLaunches {
  // None for a view, and for an op that is done within another's kernel.
  std::optional<CardLaunch> own;
  absl::InlinedVector<CardLaunch, 2> helpers;  // The casts and copies around it.
  bool is_causal = false;
};

struct RuntimePlan {
  ExecutionPlan plan;
  std::vector<NodeLaunches> launches;  // By node id. Those that are not plannable have none.
  int64_t scratch_bytes = 0;           // The most that one node's helpers write.
};
absl::StatusOr<RuntimePlan> PlanForRuntime(const Graph& graph, Runtime runtime, CardTypes types);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_RUNTIMES_RUNTIME_TABLE_H_
