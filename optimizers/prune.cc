#include "optimizers/passes.h"

namespace grapnel::passes {

// Waiting on a node that has only pure nodes upstream orders nothing.
absl::Status Prune(Rewriter& rewriter) {
  RETURN_IF_ERROR(rewriter.ForEachNode([&](Node* node) {
    std::vector<Node*> waits_on = node->waits_on();
    if (!node->Is<op::Output>() && std::erase_if(waits_on, [&](const Node* other) {
                                     return !rewriter.FollowsOpaque(other);
                                   }) > 0) {
      rewriter.graph().SetWaitsOn(node, std::move(waits_on));
    }
    return absl::OkStatus();
  }));
  rewriter.graph().Prune();
  return absl::OkStatus();
}

}  // namespace grapnel::passes
