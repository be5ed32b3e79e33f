#include "kernels/cpu/products/product.h"
#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/float_tiles.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/products/tile.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

Multiplier FloatTiles(Reach reach) { return MultiplierOf<Dot::kFloats>(reach); }

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(FloatTiles);
Multiplier FloatMultiplier(Reach reach) { return HWY_DYNAMIC_DISPATCH(FloatTiles)(reach); }

}  // namespace grapnel::cpu
#endif
