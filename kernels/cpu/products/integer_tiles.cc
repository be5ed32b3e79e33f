#include "kernels/cpu/products/product.h"
#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/integer_tiles.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/products/tile.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

Multiplier IntegerTiles(Dot dot, Reach reach) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if (dot == Dot::kByteQuads) return MultiplierOf<Dot::kByteQuads>(reach);
#endif
  return dot == Dot::kModestQuads ? MultiplierOf<Dot::kModestQuads>(reach)
                                  : MultiplierOf<Dot::kInt16Pairs>(reach);
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(IntegerTiles);
Multiplier IntegerMultiplier(Dot dot, Reach reach) {
  return HWY_DYNAMIC_DISPATCH(IntegerTiles)(dot, reach);
}

}  // namespace grapnel::cpu
#endif
