#ifndef GRAPNEL_FORMATS_TENSORFLOW_DEFINITIONS_H_
#define GRAPNEL_FORMATS_TENSORFLOW_DEFINITIONS_H_

#include <memory>
#include <string_view>

#include "graph/graph.h"

// The ops that have no counterpart among ours. Their nodes stay opaque in a file's graph, and are
// spelled in our ops to be run or priced.

namespace grapnel::tensorflow {

bool HasDefinition(std::string_view op);

// For Source::expand.
absl::StatusOr<std::shared_ptr<const Graph>> SpellOut(const Node& node, bool only_to_price);

}  // namespace grapnel::tensorflow

#endif  // GRAPNEL_FORMATS_TENSORFLOW_DEFINITIONS_H_
