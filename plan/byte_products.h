#ifndef GRAPNEL_PLAN_BYTE_PRODUCTS_H_
#define GRAPNEL_PLAN_BYTE_PRODUCTS_H_

#include <cstdint>

namespace grapnel {

// Whether this processor has VNNI for vectors of so many floats.
inline bool MultipliesBytes([[maybe_unused]] int64_t lanes) {
#ifdef __x86_64__
  return lanes == 16 ? __builtin_cpu_supports("avx512vnni")
                     : lanes == 8 && __builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_BYTE_PRODUCTS_H_
