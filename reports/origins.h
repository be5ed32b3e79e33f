#ifndef GRAPNEL_REPORTS_ORIGINS_H_
#define GRAPNEL_REPORTS_ORIGINS_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/graph.h"

namespace grapnel {

// Leads from a node of a rewritten graph back to the nodes of the model as it was loaded.
class Origins {
 public:
  Origins() = default;
  explicit Origins(const Graph& loaded);

  // The loaded nodes that these names stand for, each once and in their order.
  std::vector<std::string> Of(const std::vector<std::string>& names) const;
  // Its core comes first.
  std::vector<std::string> Of(const Node& node) const;
  // The layers or modules around its core, outermost first: "encoder", "encoder/layer", ...
  std::vector<std::string> ScopesOf(const Node& node) const;

 private:
  absl::flat_hash_map<std::string, std::string> paths_;  // By each loaded node's name.
};

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_ORIGINS_H_
