#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_COMPILED_PART_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_COMPILED_PART_H_

#include <atomic>
#include <set>
#include <string>
#include <vector>

#include "providers/onnxruntime/active_runs.h"
#include "providers/onnxruntime/options.h"

namespace grapnel::provider {

// What the parts of one of ONNX Runtime's sessions share.
struct SessionState {
  // Throws for options that are wrong. It must be now, since ONNX Runtime only logs a later error.
  SessionState(const OrtSessionOptions& session, const OrtLogger& logger);

  Options options;
  HostHandle host{nullptr, grapnel_host_free};
  std::set<std::string> model_inputs;
  ActiveRuns runs;
};

// A Grapnel session in the place of one fused node. Any number of threads may run it.
class CompiledPart : public OrtNodeComputeInfo {
 public:
  // It keeps nothing of the graph or the node, which last only while ONNX Runtime compiles.
  CompiledPart(Ort::ConstGraph graph, Ort::ConstNode fused, const SessionState& shared);

 private:
  // An initializer that is also an input, and so may be replaced by a feed.
  struct Default {
    size_t position;
    std::vector<int64_t> sizes;
    std::string bytes;
  };

  std::set<std::string> KeepDefaults(Ort::ConstGraph graph);
  bool HasDefaults(OrtKernelContext& context) const;
  void Run(OrtKernelContext& context) const;

  const SessionState& shared_;
  std::vector<std::string> inputs_, outputs_;  // In the fused node's order.
  std::vector<const char*> output_names_;
  SessionHandle session_{nullptr, grapnel_session_free};
  // This one has the defaults folded and packed as weights. It takes the runs that leave them be.
  SessionHandle frozen_session_{nullptr, grapnel_session_free};
  std::vector<Default> defaults_;
  std::vector<bool> is_default_;                 // For each input.
  mutable std::atomic<size_t> brief_bytes_ = 0;  // Of the last run's inputs, if it was very short.
};

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_COMPILED_PART_H_
