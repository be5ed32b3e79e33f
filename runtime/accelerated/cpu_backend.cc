#include "kernels/cpu/cpu.h"
#include "runtime/session_parts.h"

namespace grapnel {

std::unique_ptr<Backend> NewCpuBackend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads);
}

}  // namespace grapnel
