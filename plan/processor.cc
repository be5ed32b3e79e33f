#include "plan/processor.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "absl/strings/ascii.h"

#ifdef __x86_64__
#include "cpu_features/cpuinfo_x86.h"
#endif

namespace grapnel {
namespace {

#ifdef __x86_64__
// Linux's ARCH_GET_XCOMP_SUPP, ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers
// lack.
constexpr int kGetSupportedState = 0x1021, kRequestState = 0x1023, kTileState = 18;

bool LinuxSavesTiles() {
  uint64_t supported = 0;
  return syscall(SYS_arch_prctl, kGetSupportedState, &supported) == 0 &&
         (supported >> kTileState & 1) != 0;
}
bool RequestTiles() { return syscall(SYS_arch_prctl, kRequestState, kTileState) == 0; }

Processor IdentifyProcessor() {
  const cpu_features::X86Info info = cpu_features::GetX86Info();
  const cpu_features::X86Features& has = info.features;
  return {.name = std::string(absl::StripAsciiWhitespace(info.brand_string)),
          .family = info.family,
          .model = info.model,
          .lanes = has.avx512f ? 16 : (has.avx2 && has.fma3 ? 8 : 4),
          .has_bf16 = has.avx512_bf16 && has.avx512vbmi2,
          .has_avx_vnni = has.avx_vnni != 0,
          .has_avx512_vnni = has.avx512vnni != 0,
          .has_byte_tiles = has.amx_int8 && LinuxSavesTiles()};
}
#else
bool RequestTiles() { return false; }
Processor IdentifyProcessor() { return {}; }
#endif

}  // namespace

const Processor& ThisProcessor() {
  static const auto* const processor = new Processor(IdentifyProcessor());
  return *processor;
}

bool ClaimTiles() {
  static const bool granted = ThisProcessor().has_byte_tiles && RequestTiles();
  return granted;
}

}  // namespace grapnel
