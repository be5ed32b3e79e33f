#ifndef GRAPNEL_OPTIMIZERS_SPECIALIZATION_BODY_CACHE_H_
#define GRAPNEL_OPTIMIZERS_SPECIALIZATION_BODY_CACHE_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace grapnel {

// A loop's body is specialized several times, until the types of its variables settle, and each of
// those times reaches the loops within it. So 20 nested loops would take over 2^20 times. But the
// inner ones mostly see the same operands as before, and then get the same body as before.
class BodyCache {
 public:
  using Body = std::shared_ptr<const Graph>;
  // All that a body is told of one of its owner's operands.
  struct Operand {
    Type type;
    bool varies = false;
    std::optional<Tensor> value;
  };

  // `whole` holds all the bodies, and must outlive this.
  explicit BodyCache(const Graph& whole) : whole_(whole) {}

  // Calls `make` unless it has been for this original and operands like these.
  absl::StatusOr<Body> Get(const Body& original, const std::vector<Operand>& operands,
                           const std::function<absl::StatusOr<Body>()>& make);
  // An error once the bodies have taken too many forms. Get() then makes no more.
  const absl::Status& status() const { return status_; }

 private:
  struct Entry {
    absl::StatusOr<Body> made;
    std::vector<Operand> operands;  // Keeps alive the weights whose addresses are in the key.
  };
  void CheckLimit();

  const Graph& whole_;
  std::map<std::pair<Body, std::string>, Entry> entries_;
  int64_t forms_ = 0;
  std::optional<int64_t> body_count_;
  absl::Status status_;
};

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_SPECIALIZATION_BODY_CACHE_H_
