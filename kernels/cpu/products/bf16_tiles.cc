#define GRAPNEL_WANTS_BF16
#include "kernels/cpu/products/product.h"
#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/bf16_tiles.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/products/tile.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

Multiplier Bf16Tiles(Reach reach) { return MultiplierOf<Dot::kBf16Pairs>(reach); }

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(Bf16Tiles);
Multiplier Bf16Multiplier(Reach reach) { return HWY_DYNAMIC_DISPATCH(Bf16Tiles)(reach); }

}  // namespace grapnel::cpu
#endif
