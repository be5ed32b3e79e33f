#ifndef GRAPNEL_COSTS_LIKENESS_H_
#define GRAPNEL_COSTS_LIKENESS_H_

#include <array>
#include <cmath>
#include <cstdint>

namespace grapnel {

// Where an op lies among the others of its class of kernels, so that measurements near it can be
// found. Each size is a logarithm to the base 2.
struct Likeness {
  float extent = 0;              // What grows with the batch or the length, such as the pixels.
  std::array<float, 3> shape{};  // What makes it the same layer, such as the channels and taps.
  int32_t variant = 0;           // What is only equal or not, such as a stride or an op.

  static Likeness Of(double extent, const std::array<double, 3>& shape, int64_t variant = 0) {
    const auto logarithm = [](double size) {
      return std::log2(std::fmax(static_cast<float>(size), 1.0F));
    };
    return {logarithm(extent),
            {logarithm(shape[0]), logarithm(shape[1]), logarithm(shape[2])},
            static_cast<int32_t>(variant)};
  }

  bool operator==(const Likeness&) const = default;

  // The four sizes, each to the nearest power of two.
  using Cell = std::array<uint8_t, 4>;
  Cell cell() const {
    const auto nearest = [](float size) {
      return static_cast<uint8_t>(std::lround(std::fmin(size, 127.0F)));
    };
    return {nearest(extent), nearest(shape[0]), nearest(shape[1]), nearest(shape[2])};
  }

  // The square of a distance, in which 1 is twice the channels or 16 times the batch. A layer's
  // efficiency changes far less with its batch than with its shape.
  float SquaredDistance(const Likeness& other) const {
    const float along = (extent - other.extent) / 4;
    float sum = along * along + (variant != other.variant ? 1.0F : 0.0F);
    for (size_t i = 0; i < shape.size(); ++i)
      sum += (shape[i] - other.shape[i]) * (shape[i] - other.shape[i]);
    return sum;
  }
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_LIKENESS_H_
