#ifndef GRAPNEL_RUNTIME_RESIZING_NODE_CLASSES_H_
#define GRAPNEL_RUNTIME_RESIZING_NODE_CLASSES_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/graph.h"

namespace grapnel {

// Sorts a graph with open sizes by what new sizes do to it. Values of one *form* have the same
// facts at any sizes, but for the numbers in their weights. Nodes of one *class* apply the same op
// to the same forms, so one inference and one choice of kernel serve them all. Thirty layers of a
// transformer have no more classes than one layer has.
struct NodeClasses {
  struct Form {
    const Value* example;
    int varying = -1;  // Its number among the forms that depend on the sizes.
  };
  struct Class {
    std::vector<const Node*> members;
    std::vector<int> operands, results;  // Forms.
    bool varies = false;
    bool shares_kernel = true;  // Otherwise each member has weights or a random series of its own.
  };
  struct Membership {
    int of, index;
  };

  // `order` has producers first, and so has `classes`.
  explicit NodeClasses(const std::vector<Node*>& order);

  std::vector<Form> forms;
  int varying_forms = 0;
  std::vector<Class> classes;
  absl::flat_hash_map<const Value*, int> form_of;
  absl::flat_hash_map<const Node*, Membership> class_of;  // Not of inputs, constants and outputs.
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_RESIZING_NODE_CLASSES_H_
