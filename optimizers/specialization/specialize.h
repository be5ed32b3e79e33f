#ifndef GRAPNEL_OPTIMIZERS_SPECIALIZATION_SPECIALIZE_H_
#define GRAPNEL_OPTIMIZERS_SPECIALIZATION_SPECIALIZE_H_

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "graph/editing/branches.h"
#include "graph/editing/interface.h"

namespace grapnel {

using ShapeMap = std::map<std::string, Shape>;

// Gives the named Inputs these shapes, which must agree wherever their sizes share a name. A
// default stays if it has the shape.
absl::Status PinShapes(Graph& graph, const ShapeMap& shapes);

// What that asks of the inputs themselves, without inferring what follows from them.
absl::Status CheckInputShapes(const Graph& graph, const ShapeMap& shapes);

// What it is worth spending on the reference kernels to know a size or a flag before the run.
inline constexpr int64_t kCheapFlops = 1 << 22;

// A copy for one run or one price. Inputs in `shapes` get those shapes and the others their
// defaults. Calls are inlined. Operands that decide a shape or a branch are then computed, from
// `values` if need be and within `flops`, and become constants. Opaque nodes that the format can
// then spell in our ops are replaced by those. The loops and branches that remain are specialized
// to their operands in turn.
absl::StatusOr<Graph> Specialize(const Graph& graph, const ShapeMap& shapes,
                                 const TensorMap& values, int64_t flops = kCheapFlops);

// The same for a graph that is only tried on made-up values. The sizes that its file
// declares are trusted too, unless they turn out not to suit it.
absl::StatusOr<Graph> SpecializeAsDeclared(const Graph& graph, const ShapeMap& shapes,
                                           const TensorMap& values,
                                           const BranchObserver& observe = nullptr);

// What a price takes for the things that depend on data.
struct Assumptions {
  std::optional<int64_t> trips;  // Of each loop whose sizes do not give them.
  // The value of the tensor with this name in one run, for a size that has no bound.
  std::function<std::optional<Tensor>(const std::string&)> measure;
};
// The same for a graph that is only priced. Each search finds as many as it can.
absl::StatusOr<Graph> SpecializeToPrice(const Graph& graph, const ShapeMap& shapes,
                                        const TensorMap& values, const Assumptions& assumptions);

ShapeMap ShapesOf(const TensorMap& values);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_SPECIALIZATION_SPECIALIZE_H_
