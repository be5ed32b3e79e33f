#include "providers/onnxruntime/provider.h"

#include <malloc.h>

#include <memory>
#include <vector>

namespace grapnel::provider {

Provider::Provider(const OrtSessionOptions& options, const OrtLogger& logger, bool has_sound_bodies)
    : OrtEp{},
      shared_(options, logger),
      report_(logger, shared_.options.report),
      has_sound_bodies_(has_sound_bodies) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return kName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return AsOrtStatus(
        [&] { static_cast<Provider*>(self)->Claim(Ort::ConstGraph(graph), *claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode** /*context_nodes*/) noexcept {
    return AsOrtStatus(
        [&] { static_cast<Provider*>(self)->CompileParts(graphs, fused, {compiled, count}); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    for (OrtNodeComputeInfo* part : std::span(compiled, count))
      delete static_cast<CompiledPart*>(part);
  };
  OnRunStart = [](OrtEp* self, const OrtRunOptions* run) noexcept {
    return AsOrtStatus([&] { static_cast<Provider*>(self)->shared_.runs.Begin(*run); });
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool /*sync_stream*/) noexcept {
    return AsOrtStatus([&] { static_cast<Provider*>(self)->EndRun(); });
  };
}

void Provider::EndRun() {
  shared_.runs.End();
  // By now ONNX Runtime has freed its copy of the weights, and Grapnel those that it has packed.
  // The C library would keep most of that memory, which is up to twice the model's size.
  if (report_.has_parts()) std::call_once(trimmed_, malloc_trim, 0);
}

Partition Provider::Choose(Ort::ConstGraph graph) const {
  const Judge judge{*shared_.host, shared_.options.claims_only_what_pays};
  if (const Ort::ConstNode owner = graph.GetParentNode(); owner != nullptr) {
    // ONNX Runtime may yet expand any other owner as a function, which fails if it holds a part.
    const std::string op = owner.GetOperatorType();
    const bool is_flow = owner.GetDomain().empty() && (op == "If" || op == "Loop" || op == "Scan");
    // A body that holds a part can no longer be taken whole, with the weights that it shares. The
    // report tells of its owner instead.
    if (!has_sound_bodies_ || !is_flow || WouldTakeOwnerOf(graph, judge)) return {};
  }
  if (!has_sound_bodies_ && report_.has_parts())
    return Partition::Nothing(graph, "ONNX Runtime takes further parts only from release 1.28");
  return Divide(graph, judge, has_sound_bodies_);
}

void Provider::Claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo& claims) {
  if (graph.GetParentNode() == nullptr) {
    for (const Ort::ConstValueInfo& input : graph.GetInputs())
      shared_.model_inputs.insert(input.GetName());
  }
  const Partition partition = Choose(graph);
  report_.NoteLeft(graph, partition);
  report_.Write();
  // ONNX Runtime then frees its copy of the weights that only Grapnel reads.
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION,
                                    .drop_constant_initializers = true};
  for (const Nodes& part : partition.parts) {
    const std::vector<const OrtNode*> nodes(part.begin(), part.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(&claims, nodes.data(),
                                                                        nodes.size(), &fusion));
  }
}

void Provider::CompileParts(const OrtGraph** graphs, const OrtNode** fused,
                            std::span<OrtNodeComputeInfo*> compiled) {
  std::vector<std::unique_ptr<CompiledPart>> parts;
  for (size_t i = 0; i < compiled.size(); ++i) {
    const Ort::ConstGraph graph(graphs[i]);
    parts.push_back(std::make_unique<CompiledPart>(graph, Ort::ConstNode(fused[i]), shared_));
    report_.NoteCompiled(graph);
  }
  report_.Write();
  for (size_t i = 0; i < compiled.size(); ++i) compiled[i] = parts[i].release();
}

}  // namespace grapnel::provider
