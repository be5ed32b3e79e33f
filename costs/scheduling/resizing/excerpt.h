#ifndef GRAPNEL_COSTS_SCHEDULING_RESIZING_EXCERPT_H_
#define GRAPNEL_COSTS_SCHEDULING_RESIZING_EXCERPT_H_

#include <vector>

#include "graph/graph.h"

namespace grapnel {

// Some nodes of a graph, and those around them. An input stands for any other node that they read.
// What a card's runtime launches for a node depends on its neighbours, so with enough of those it
// is the same here as in the whole.
struct Excerpt {
  // `classes` is by node id, and negative for nodes that have none. It keeps the first node of each
  // class in `order`, and all within `reach` edges of one.
  static absl::StatusOr<Excerpt> Of(const Graph& whole, const std::vector<Node*>& order,
                                    const std::vector<int>& classes, int reach);

  Graph graph;                 // A clone has the same ids.
  std::vector<int> exemplars;  // By class, the id of its node here.
  struct Origin {
    int node, output;
    const Value* original;
  };
  std::vector<Origin> origins;  // Of every value here.
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RESIZING_EXCERPT_H_
