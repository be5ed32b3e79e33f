#ifndef GRAPNEL_GRAPH_TYPES_CAST_ELEMENT_H_
#define GRAPNEL_GRAPH_TYPES_CAST_ELEMENT_H_

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace grapnel {

// One number in another type, as the op `cast` defines it for every type but bool.
template <typename To, typename From>
To CastElement(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    // Out of range is undefined in C++. Take what x86 gives TensorFlow: the most negative int32
    // or int64, whose low bits narrower types keep.
    using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr Wide kLowest = std::numeric_limits<Wide>::lowest();
    const auto real = static_cast<double>(value);
    if (std::is_unsigned_v<To> && sizeof(To) >= 4 && real >= 0 && real < 0x1p64)
      return static_cast<To>(static_cast<uint64_t>(real));
    const bool fits = std::abs(real) < -static_cast<double>(kLowest);
    return static_cast<To>(fits ? static_cast<Wide>(real) : kLowest);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_TYPES_CAST_ELEMENT_H_
