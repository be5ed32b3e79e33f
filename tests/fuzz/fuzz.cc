// libFuzzer's entry point for every reader. It writes each input to $GRAPNEL_FUZZ_FILE, whose name
// picks the reader, and optimizes and writes what that accepts.

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/log/globals.h"
#include "base/file.h"
#include "base/status.h"
#include "costs/fitting/timing_table.h"
#include "formats/files.h"
#include "formats/huggingface/safetensors.h"
#include "graph/editing/interface.h"
#include "optimizers/pipeline.h"
#include "optimizers/specialization/specialize.h"

namespace grapnel {
namespace {

absl::Status Exercise(const std::filesystem::path& file, bool for_our_kernels) {
  if (file.extension() == ".npy") return ReadTensorFile(file).status();
  if (file.extension() == ".csv") {
    ASSIGN_OR_RETURN(const SharedBytes text, MapFile(file));
    return ParseTimings(text.view, /*measured=*/true).status();
  }
  // It may have no config beside it.
  if (file.extension() == ".safetensors") {
    ASSIGN_OR_RETURN(const SharedBytes bytes, ReadOrMapFile(file));
    RETURN_IF_ERROR(huggingface::ReadSafetensors(bytes).status());
  }
  ASSIGN_OR_RETURN(
      ModelFile model,
      ReadModel(file.extension() == ".index" ? file.parent_path().parent_path() : file));
  RETURN_IF_ERROR(SelectInterface(model.graph, {}, {}));
  const Device device{"fuzz", 200, 100, 40, 1, 2, true, 8};
  if (for_our_kernels) {
    ASSIGN_OR_RETURN(Graph pinned, Specialize(model.graph, {}, {}));
    RETURN_IF_ERROR(RunPipeline(pinned, {Target::kCpu, device}).status());
    return Estimator(device, Estimator::kLeaveUnpriced).Price(pinned).status();
  }
  RETURN_IF_ERROR(RunPipeline(model.graph, {Target::kStandard, device}).status());
  const std::string out =
      absl::StrCat(file.parent_path().string(), "/out", file.extension().string());
  return WriteModel(model.graph, ModelFormat::kStandard, out).status();
}

}  // namespace
}  // namespace grapnel

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const char* const file = std::getenv("GRAPNEL_FUZZ_FILE");
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  std::ofstream(file, std::ios::binary).write(data, static_cast<std::streamsize>(size));
  grapnel::Exercise(file, size % 2 == 0).IgnoreError();
  return 0;
}
