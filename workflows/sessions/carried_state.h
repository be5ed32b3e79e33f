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
    std::optional<Tensor> value;  // Empty until a cache's batch is known.
    bool is_writable = false;     // Otherwise it is the model's own.
    std::optional<GrowingCache> cache;
  };

  // Without pairs of an input and an output, it pairs NAME with NAME.next, and past with present.
  static absl::StatusOr<CarriedState> Create(
      std::shared_ptr<ShapedSessions> sessions,
      std::vector<std::pair<std::string, std::string>> pairs);

  // Those that Feed() prepares the feeds for.
  ShapedSessions& sessions() const { return *sessions_; }

  // Adds the inputs that are not fed. Each starts as its default, or else as zeros of its
  // FirstSizes(). While caches grow step by step, their length becomes a symbol in `shapes`, so
  // that one session serves all the steps.
  absl::Status Feed(ShapeMap& shapes, TensorMap& feeds);
  // Runs the session, and keeps its outputs. Updates are made in place, and caches grow in place.
  absl::StatusOr<TensorMap> Run(Session& session, const TensorMap& feeds, RunControl control);

  const std::vector<Carry>& carries() const { return carries_; }
  // As the model would be fed it.
  static absl::StatusOr<Tensor> ValueOf(const Carry& carry);

 private:
  absl::Status InstallCaches();
  void OpenGrowingSizes(ShapeMap& shapes) const;

  std::shared_ptr<ShapedSessions> as_given_;  // Without the caches' edits.
  std::shared_ptr<ShapedSessions> sessions_;
  std::vector<Carry> carries_;
  ShapeMap last_shapes_;
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_CARRIED_STATE_H_
