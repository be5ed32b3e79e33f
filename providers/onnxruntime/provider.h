#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_PROVIDER_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_PROVIDER_H_

#include <mutex>
#include <span>

#include "providers/onnxruntime/compiled_part.h"
#include "providers/onnxruntime/report.h"

namespace grapnel::provider {

// The execution provider of one session. ONNX Runtime offers it each body of an If or a Loop, and
// then the graph around it, and has it compile what it claims.
class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions& options, const OrtLogger& logger, bool has_sound_bodies);

 private:
  Partition Choose(Ort::ConstGraph graph) const;
  void Claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo& claims);
  void CompileParts(const OrtGraph** graphs, const OrtNode** fused,
                    std::span<OrtNodeComputeInfo*> compiled);
  void EndRun();

  SessionState shared_;
  Report report_;
  const bool has_sound_bodies_;
  std::once_flag trimmed_;
};

// Older releases of ONNX Runtime have two faults with a plugin's parts. They do not pass a part
// what only its bodies read. Some also give the first part of every offer the same name, and then
// refuse the session.
inline constexpr uint32_t kFirstReleaseWithSoundBodies = 28;

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_PROVIDER_H_
