#ifndef GRAPNEL_PLAN_BYTE_PRODUCTS_H_
#define GRAPNEL_PLAN_BYTE_PRODUCTS_H_

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace grapnel {

// Linux's ARCH_GET_XCOMP_SUPP, ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers
// lack.
inline constexpr int kGetSupportedState = 0x1021, kRequestState = 0x1023, kTileState = 18;

// Whether this processor has VNNI for vectors of so many floats.
inline bool MultipliesBytes([[maybe_unused]] int64_t lanes) {
#ifdef __x86_64__
  return lanes == 16 ? __builtin_cpu_supports("avx512vnni")
                     : lanes == 8 && __builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

// Whether this processor has AMX's products of byte matrices, and Linux supports them.
inline bool MultipliesByteTiles() {
#ifdef __x86_64__
  uint64_t supported = 0;
  return __builtin_cpu_supports("amx-int8") &&
         syscall(SYS_arch_prctl, kGetSupportedState, &supported) == 0 &&
         (supported >> kTileState & 1) != 0;
#else
  return false;
#endif
}

// Linux lends the tile registers only to a process that asks. It refuses if a signal stack is too
// small to save them.
inline bool ClaimTiles() {
#ifdef __x86_64__
  static const bool granted =
      MultipliesByteTiles() && syscall(SYS_arch_prctl, kRequestState, kTileState) == 0;
  return granted;
#else
  return false;
#endif
}

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_BYTE_PRODUCTS_H_
