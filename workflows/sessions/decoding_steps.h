#ifndef GRAPNEL_WORKFLOWS_SESSIONS_DECODING_STEPS_H_
#define GRAPNEL_WORKFLOWS_SESSIONS_DECODING_STEPS_H_

#include <mutex>
#include <optional>

#include "optimizers/specialization/specialize.h"

namespace grapnel {

// Recognizes the steps of a decoder whose caller keeps its caches. Each step has new shapes, and a
// plan for each would take longer than the step does. With the length left open, one plan serves
// all:
//
//     token [1,1]   past [1,4,7,64]   mask [1,8]
//     token [1,1]   past [1,4,8,64]   mask [1,9]    ->    [1,1]   [1,4,n,64]   [1,n+1]
//
// Any number of threads may use it.
class DecodingSteps {
 public:
  // Takes each run's static shapes. It gives nothing for a run that is no such step, or that
  // repeats the last one's shapes and so is better served by a plan of its own.
  std::optional<ShapeMap> WithOpenLength(const ShapeMap& shapes);

 private:
  void Learn(const ShapeMap& shapes);
  bool IsStep(const ShapeMap& shapes) const;

  std::mutex mutex_;
  ShapeMap last_;
  ShapeMap step_, open_step_;  // One step that was seen, and the same with its length open.
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_DECODING_STEPS_H_
