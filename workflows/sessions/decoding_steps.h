#ifndef GRAPNEL_WORKFLOWS_SESSIONS_DECODING_STEPS_H_
#define GRAPNEL_WORKFLOWS_SESSIONS_DECODING_STEPS_H_

#include <mutex>
#include <optional>

#include "runtime/resizing/open_shapes.h"

namespace grapnel {

// Recognizes the steps of a decoder. Each has new shapes, and a plan for each would take longer
// than the step does, so any session that leaves the cache's length open is better. Any number of
// threads may use it.
class DecodingSteps {
 public:
  // Where the inputs that grow are not known to be caches, only growth by one marks a step.
  explicit DecodingSteps(bool knows_caches) : knows_caches_(knows_caches) {}

  // Takes each run's static shapes. It gives nothing for a run that is no such step, or that
  // repeats the last one's shapes and so is better served by a plan of its own.
  std::optional<ShapeMap> WithOpenLength(const ShapeMap& shapes);

 private:
  bool FollowsLastRun(const ShapeMap& shapes) const;

  const bool knows_caches_;
  std::mutex mutex_;
  ShapeMap last_;
  std::optional<OpenShapes> steps_;
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_DECODING_STEPS_H_
