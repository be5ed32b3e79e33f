#ifndef GRAPNEL_OPTIMIZERS_SPECIALIZATION_OPEN_SIZES_H_
#define GRAPNEL_OPTIMIZERS_SPECIALIZATION_OPEN_SIZES_H_

#include "graph/graph.h"

namespace grapnel {

// For a graph that is specialized but for a size or two, such as the length of a cache. Exporters
// read such a size from whatever tensor is at hand, which then must be computed even where a fusion
// would not need it. This reads each from an input, or from the cache that grew, and gives a
// reshape with one open size a constant.
absl::Status ReadOpenSizesAtTheirSource(Graph& graph);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_SPECIALIZATION_OPEN_SIZES_H_
