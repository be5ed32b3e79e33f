#ifndef GRAPNEL_RUNTIME_VERIFICATION_TRIAL_SIZES_H_
#define GRAPNEL_RUNTIME_VERIFICATION_TRIAL_SIZES_H_

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "optimizers/specialization/specialize.h"

namespace grapnel {

// The input shapes to verify a graph at, since a wrong rewrite may hold at one size. Each list
// stands for one trial: its first entry that suits the graph. The first list starts with `priced`,
// and keeps the sizes that the user has `given`. A graph without symbolic sizes gets only that.
std::vector<std::vector<ShapeMap>> TrialSizes(const Graph& graph, const ShapeMap& priced,
                                              const ShapeMap& given);

// Fails if the sizes leave a specialized graph nothing to compute: a window is larger than what it
// slides over, or all the outputs are empty.
absl::Status CheckLargeEnough(const Graph& graph);

// For a graph that none of those suit, such as a speech model, which needs thousands of samples or
// exactly the frames that its table of positions has. It settles one size after another, and
// prefers those that `unlike` does not have. Empty if it finds none.
std::optional<ShapeMap> SearchSizes(const Graph& graph, const ShapeMap& priced,
                                    const ShapeMap& unlike);

// The sizes that the graph leaves open, as in "batch=1 length=128". Empty if it has none.
std::string DescribeSizes(const Graph& graph, const ShapeMap& shapes);

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_VERIFICATION_TRIAL_SIZES_H_
