#ifndef GRAPNEL_WORKFLOWS_SESSIONS_CARRIED_STATE_H_
#define GRAPNEL_WORKFLOWS_SESSIONS_CARRIED_STATE_H_

#include <optional>
#include <string>
#include <vector>

#include "workflows/sessions/growing_cache.h"
#include "workflows/sessions/shaped_sessions.h"

namespace grapnel {

// The inputs that each run takes from outputs of the run before: a step's weights and its
// optimizer's state, or a decoder's cache. One thread may use it at a time.
class CarriedState {
 public:
  struct Carry {
    std::string input, output;
    Type type;                    // Of the input.
    std::optional<Tensor> value;  // Read it through ValueOf().
    bool is_writable = false;     // Otherwise it is the model's own.
    std::optional<GrowingCache> cache;
  };

  // Without pairs of an input and an output, it pairs NAME with NAME.next, and past with present.
  static absl::StatusOr<CarriedState> Create(
      std::shared_ptr<ShapedSessions> sessions,
      std::vector<std::pair<std::string, std::string>> pairs);

  // Lends `use` a session, and the feeds with the inputs that are carried. Each of those starts as
  // its default, or else as zeros of its FirstSizes().
  using Use = absl::FunctionRef<absl::Status(Session&, const TensorMap& feeds)>;
  absl::Status With(ShapeMap shapes, TensorMap feeds, Use use);
  // For `use`: runs the session, and keeps its outputs. Updates are made in place, and caches grow
  // in place.
  absl::StatusOr<TensorMap> Run(Session& session, const TensorMap& feeds, RunControl control);

  const std::vector<Carry>& carries() const { return carries_; }
  // As the model would be fed it. Empty until a cache's batch is known.
  absl::StatusOr<std::optional<Tensor>> ValueOf(const Carry& carry) const;

 private:
  // A decoder has two caches for each layer, and naming them all would take a tenth of its step. So
  // while nothing but their one length changes, a run gets only their addresses.
  struct Steady {
    std::shared_ptr<const OpenShapes> shapes;
    size_t fed_count;
    std::vector<const Carry*> examples;  // One for each shape.
    std::vector<CacheInPlace> caches;
    const Value* grown;  // The first cache's output.
    int64_t length, capacity;
  };

  absl::Status InstallCaches();
  absl::Status Feed(ShapeMap& shapes, TensorMap& feeds);
  std::optional<absl::Status> WithSteadyCaches(const ShapeMap& shapes, const TensorMap& feeds,
                                               Use use);
  std::optional<Steady> SteadyAfterRun(const Session& session, size_t feed_count) const;
  // A steady cache's `value` lags behind, and has only its other sizes right.
  std::optional<Tensor> Latest(const Carry& carry) const;

  std::shared_ptr<ShapedSessions> as_given_;  // Without the caches' edits.
  std::shared_ptr<ShapedSessions> sessions_;
  std::vector<Carry> carries_;
  std::optional<Steady> steady_;
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_CARRIED_STATE_H_
