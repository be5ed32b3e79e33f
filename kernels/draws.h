#ifndef GRAPNEL_KERNELS_DRAWS_H_
#define GRAPNEL_KERNELS_DRAWS_H_

#include <cstdint>

// The random numbers that every backend draws.

namespace grapnel {

// In [0, 1). It depends on nothing but its arguments, so threads may draw in any order. This is
// Steele, Lea and Flood's SplitMix64, whose state at any position is known at once.
inline float UniformDraw(int64_t seed, uint64_t position) {
  uint64_t bits = static_cast<uint64_t>(seed) + (position + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return static_cast<float>(static_cast<int32_t>((bits ^ bits >> 31) >> 40)) * 0x1p-24F;
}

// For the next run. It is Knuth's 64-bit congruential step, so that nodes whose seeds are
// neighbours share no draws.
inline int64_t NextSeed(int64_t seed) {
  return static_cast<int64_t>(static_cast<uint64_t>(seed) * 6364136223846793005U +
                              1442695040888963407U);
}

}  // namespace grapnel

#endif  // GRAPNEL_KERNELS_DRAWS_H_
