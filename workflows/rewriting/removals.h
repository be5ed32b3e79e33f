#ifndef GRAPNEL_WORKFLOWS_REWRITING_REMOVALS_H_
#define GRAPNEL_WORKFLOWS_REWRITING_REMOVALS_H_

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace grapnel {

struct Removal {
  std::string pass;
  int nodes = 0;
};

// Follows the nodes of a file through the passes. A node that a rewrite replaces by one of its own
// name is still there, and so is one that fusing hides and lowering spells out again.
class RemovalTracker {
 public:
  // The graph must outlive it, and not move.
  explicit RemovalTracker(const Graph& graph);
  void AfterPass(std::string_view pass);
  // In the order that the passes first removed something.
  std::vector<Removal> Removals() const;

 private:
  static constexpr int kPresent = -1;
  struct Followed {
    std::string name;
    const Node* node;
    int removed_by = kPresent;  // An index into passes_.
  };

  bool IsInFile(const Node& node) const;

  const Graph& graph_;
  std::vector<Followed> followed_;
  std::vector<std::string> passes_;
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_REWRITING_REMOVALS_H_
