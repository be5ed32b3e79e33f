#ifndef GRAPNEL_WORKFLOWS_CARRIED_STATE_H_
#define GRAPNEL_WORKFLOWS_CARRIED_STATE_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/session.h"
#include "workflows/model.h"

namespace grapnel {

// The inputs that each run takes from outputs of the run before: a step's weights and its
// optimizer's state, or a decoder's cache. One thread may use it at a time.
class CarriedState {
 public:
  struct Carry {
    std::string input, output;
    std::optional<Tensor> value;  // Empty until a cache's batch is known.
    bool is_writable = false;     // Otherwise it is the model's own.
  };

  // Without pairs of an input and an output, it pairs NAME with NAME.next, and past with present.
  static absl::StatusOr<CarriedState> Create(
      const Graph& graph, std::vector<std::pair<std::string, std::string>> pairs);

  // Adds the inputs that are not fed. Each starts as its default, or else as zeros, with the feeds'
  // batch and no length where its sizes are open.
  absl::Status Feed(ShapeMap& shapes, TensorMap& feeds);
  // Runs the session, and keeps its outputs. Updates are made in place.
  absl::StatusOr<TensorMap> Run(Session& session, const TensorMap& feeds, RunControl control);

  const std::vector<Carry>& carries() const { return carries_; }

 private:
  std::vector<Carry> carries_;
  std::vector<Type> types_;  // Of the inputs.
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_CARRIED_STATE_H_
