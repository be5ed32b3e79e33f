#include "base/status.h"
#include "runtime/session_parts.h"

namespace grapnel {

std::unique_ptr<Backend> NewCpuBackend(int) { return nullptr; }

absl::Status OpenCard(SessionOptions& options) {
  return options.backend == BackendKind::kCuda ? NewGpuSession(options).status() : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Session>> NewGpuSession(const SessionOptions&) {
  return Unsupported("libgrapnel_cost runs nothing on a GPU; link libgrapnel");
}

}  // namespace grapnel
