#ifndef GRAPNEL_OPTIMIZERS_SPECIALIZATION_EVALUATOR_H_
#define GRAPNEL_OPTIMIZERS_SPECIALIZATION_EVALUATOR_H_

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "graph/editing/interface.h"

namespace grapnel {

// Computes single values on demand with the reference kernels, each node at most once.
class Evaluator {
 public:
  Evaluator(const TensorMap& fed, int64_t flops) : fed_(fed), flops_left_(flops) {}

  // Empty if the value depends on an op that it cannot compute or an input that has no value, or
  // takes more flops than are left.
  absl::StatusOr<std::optional<Tensor>> Get(const Value* wanted);

 private:
  bool IsResolved(const Value* value);
  // The flops on the longest path to it. That shows what is out of reach before any is spent.
  int64_t LeastFlops(const Value* wanted);
  absl::Status Compute(const Node& node);

  const TensorMap& fed_;
  int64_t flops_left_;
  absl::flat_hash_map<const Value*, std::optional<Tensor>> known_;
  absl::flat_hash_map<const Value*, int64_t> least_flops_;
};

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_SPECIALIZATION_EVALUATOR_H_
