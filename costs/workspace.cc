#include "costs/workspace.h"

#include <algorithm>

#include "plan/convolution/panels.h"

namespace grapnel {

int64_t BytesKeptAsPanels(const Node& node, const Device& device) {
  int64_t bytes = 0;
  for (const Value* weights : node.inputs()) {
    if (device.has_own_products() && PanelsToKeep(*weights, device.lanes, device.threads))
      bytes += KnownBytes(*weights);
  }
  return bytes;
}

void Workspace::Add(const KernelChoice& kernel, const KernelMemory& memory,
                    absl::FunctionRef<int64_t()> kept_as_panels) {
  total_.packed_bytes = SaturatingAdd(total_.packed_bytes, memory.packed_bytes);
  // Those panels are counted among the weights already. In bf16 the kernel packs its own.
  if (kernel.id == KernelId::kDirect && !kernel.in_bf16) total_.packed_bytes -= kept_as_panels();
  total_.scratch_bytes = std::max(total_.scratch_bytes, memory.scratch_bytes);
}

int64_t Workspace::bytes() const {
  return SaturatingAdd(total_.packed_bytes, total_.scratch_bytes);
}

}  // namespace grapnel
