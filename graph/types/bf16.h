#ifndef GRAPNEL_GRAPH_TYPES_BF16_H_
#define GRAPNEL_GRAPH_TYPES_BF16_H_

#include <bit>
#include <cstdint>

namespace grapnel {

// The upper half of a float.
struct Bf16 {
  uint16_t bits;

  Bf16() = default;
  // Adding just under half of the last kept bit, and one more where that bit is set, rounds to the
  // nearest and ties to even. The carry could turn a NaN into an infinity, so that is set apart.
  explicit Bf16(auto number) {
    const auto real = static_cast<float>(number);
    const auto all = std::bit_cast<uint32_t>(real);
    bits = real != real ? 0x7FC0 : (all + 0x7FFF + (all >> 16 & 1)) >> 16;
  }
  // NOLINTNEXTLINE(google-explicit-constructor): widening loses nothing.
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_TYPES_BF16_H_
