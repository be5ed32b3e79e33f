#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_ACTIVE_RUNS_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_ACTIVE_RUNS_H_

#include <map>
#include <mutex>
#include <thread>

#include "providers/onnxruntime/interfaces.h"

namespace grapnel::provider {

// The runs of a session that have begun and not ended. ONNX Runtime looks at a run's terminate flag
// only between nodes, and a whole model may be one node, so Grapnel must watch the flag too.
class ActiveRuns {
 public:
  void Begin(const OrtRunOptions& options);
  void End();

  // That of the run which the calling thread works for. Null if that cannot be told, as with
  // several runs at once in ONNX Runtime's parallel mode.
  const bool* TerminateFlag() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::thread::id, const OrtRunOptions*> by_caller_;
};

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_ACTIVE_RUNS_H_
