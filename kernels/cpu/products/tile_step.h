// One step of every product's tile of sums, whatever the operands' source and the sums' end.
// Highway includes this once per instruction set.
#if defined(GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_STEP_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_STEP_H_
#undef GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_STEP_H_
#else
#define GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_STEP_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/quantized/byte_math.h"
#include "kernels/cpu/vector/vector_math.h"
#include "plan/convolution/window_layout.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

template <Dot kDot>
HWY_INLINE Vec AddProduct(Vec sum, Vec x, Vec w) {
  if constexpr (kDot == Dot::kFloats) {
    return hn::MulAdd(x, w, sum);
  } else if constexpr (kDot == Dot::kBf16Pairs) {
    const hn::Repartition<hwy::bfloat16_t, decltype(kFloats)> pairs;
#if HWY_NATIVE_DOT_BF16
    Vec unused = Splat(0);
    return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(pairs, x), hn::BitCast(pairs, w), sum,
                                         unused);
#else
    return hn::Add(sum,
                   hn::WidenMulPairwiseAdd(kFloats, hn::BitCast(pairs, x), hn::BitCast(pairs, w)));
#endif
  } else if constexpr (kDot == Dot::kInt16Pairs || kDot == Dot::kModestQuads) {
    const hn::Repartition<int16_t, decltype(kWords)> pairs;
    auto a = hn::BitCast(pairs, x), b = hn::BitCast(pairs, w);
    if constexpr (kDot == Dot::kModestQuads) {
      a = hn::SatWidenMulPairwiseAdd(pairs,
                                     hn::BitCast(hn::Repartition<uint8_t, decltype(kWords)>(), x),
                                     hn::BitCast(hn::Repartition<int8_t, decltype(kWords)>(), w));
      b = hn::Set(pairs, 1);
    }
    sum = hn::BitCast(kFloats,
                      hn::Add(hn::BitCast(kWords, sum), hn::WidenMulPairwiseAdd(kWords, a, b)));
    // GCC would otherwise regroup the sums of several steps, and spill their products.
    KeepInRegister(sum);
    return sum;
  } else {
    return hn::BitCast(kFloats, AddByteProducts(hn::BitCast(kWords, sum), hn::BitCast(kWords, x),
                                                hn::BitCast(kWords, w)));
  }
}

// sums[row][v] += inputs_of(row)(v) * weights_at(v). Each vector of weights is loaded once, and a
// row's inputs are found just before its products, so that they take one register.
template <Dot kDot, int kRows, int kVectors>
HWY_INLINE void StepTile(Vec (&sums)[kRows][kVectors], auto weights_at, auto inputs_of) {
  Vec weights[kVectors];
  Unroll<kVectors>([&](auto v) { weights[v] = weights_at(v); });
  Unroll<kRows>([&](auto row) {
    const auto input_at = inputs_of(row);
    Unroll<kVectors>(
        [&](auto v) { sums[row][v] = AddProduct<kDot>(sums[row][v], input_at(v), weights[v]); });
  });
}

// The inputs of a row whose lanes all read one word.
struct OneWord {
  HWY_INLINE explicit OneWord(float word) : input(Splat(word)) {}
  HWY_INLINE Vec operator()(int) const { return input; }

  Vec input;
};

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_STEP_H_
