#ifndef GRAPNEL_RUNTIME_DYNAMIC_DATUM_H_
#define GRAPNEL_RUNTIME_DYNAMIC_DATUM_H_

#include <memory>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace grapnel {

// A value while a graph runs: a tensor, a list, or neither on the side of a switch that is dead.
struct Datum {
  using List = std::vector<std::optional<Tensor>>;

  std::optional<Tensor> tensor;
  std::shared_ptr<List> list;

  bool is_dead() const { return !tensor && !list; }
};
using Data = std::vector<Datum>;

// Computes a List op. A list that nothing else holds is changed in place.
absl::StatusOr<Datum> RunListOp(const Node& node, Data& in);

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_DYNAMIC_DATUM_H_
