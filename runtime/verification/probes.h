#ifndef GRAPNEL_RUNTIME_VERIFICATION_PROBES_H_
#define GRAPNEL_RUNTIME_VERIFICATION_PROBES_H_

#include <set>
#include <string>

#include "graph/editing/interface.h"

// Opens up two forms of one graph at the values that both have, which their aliases tell. What lies
// between those is a region.

namespace grapnel {

using Aliases = std::set<std::string>;

// The name of the output or input that stands for a value. No tensor of a model can have it.
inline std::string Probe(const std::string& alias) { return "^" + alias; }

// Of the reals that both graphs compute, and perhaps of their bytes, as quantized numbers are.
Aliases SharedValues(const Graph& original, const Graph& rewritten, bool with_bytes);

// A copy that also outputs the values in `probed`, and in which the readers of those in `forced`
// read a feed instead.
absl::StatusOr<Graph> Instrument(const Graph& graph, const Aliases& probed, const Aliases& forced);

// Those of `shared` from which the outputs are computed without passing another.
Aliases NearestBehind(const Graph& graph, const std::set<std::string>& outputs,
                      const Aliases& shared);

// `aliases`, without those of the value behind an output.
Aliases WithoutAliasesOf(Aliases aliases, const Graph& graph, const std::string& output);

Graph KeepingOnly(Graph graph, const std::set<std::string>& outputs);

// Erases each of `values` that only repeats another: it has the same bytes, and `probed` gives both
// from one value. The one that stays is that value's first alias, which is seldom an identity's.
void EraseRepeats(const Graph& probed, TensorMap& values);

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_VERIFICATION_PROBES_H_
