#include "graph/addressing/interpolation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace grapnel {
namespace {

// In float, because which pixel is nearest depends on it.
float SourcePosition(Alignment alignment, float at, float scale, float input, float output) {
  const float centered = (at + 0.5F) / scale - 0.5F;
  switch (alignment) {
    case Alignment::kCentersOrFirst:
      return output > 1 ? centered : 0;
    case Alignment::kCentersSymmetric:
      return centered + input / 2 * (1 - output / (scale * input));
    case Alignment::kCorners:
      return output > 1 ? at * (input - 1) / (output - 1) : 0;
    case Alignment::kOrigins:
      return at / scale;
    default:
      return centered;
  }
}

// A position that is a tie in exact arithmetic can miss the half by a rounding of the scale. Within
// this distance it still counts as a tie, as it does for ONNX Runtime.
constexpr double kTieWidth = 1e-6;

float Round(Rounding rounding, float position, float scale) {
  using enum Rounding;
  if (rounding == kHalfDown) return static_cast<float>(std::ceil(position - 0.5 - kTieWidth));
  if (rounding == kHalfUp) return static_cast<float>(std::floor(position + 0.5 + kTieWidth));
  return rounding == kUp || (rounding == kUpIfShrinking && scale < 1) ? std::ceil(position)
                                                                      : std::floor(position);
}

double Weight(const op::Interpolate& op, double distance) {
  if (op.sampling != Sampling::kCubic) return op.sampling == Sampling::kLinear ? 1 - distance : 1;
  const double a = op.cubic, d = distance;
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
}

void AddTaps(const op::Interpolate& op, float scale, AxisTaps& taps) {
  for (int64_t at = 0; at < taps.output; ++at) {
    const float position = SourcePosition(op.alignment, at, scale, taps.input, taps.output);
    const int before = taps.width / 2 - 1;
    const float first = op.sampling == Sampling::kNearest ? Round(op.rounding, position, scale)
                                                          : std::floor(position) - before;
    for (int tap = 0; tap < taps.width; ++tap) {
      const double source = first + tap, inside = std::clamp<double>(source, 0, taps.input - 1);
      const bool is_left_out = op.excludes_outside && taps.width > 1 && inside != source;
      taps.sources.push_back(static_cast<int64_t>(inside));
      taps.weights.push_back(is_left_out ? 0 : Weight(op, std::abs(position - source)));
    }
    const auto own = taps.weights.end() - taps.width;
    const double sum = std::accumulate(own, taps.weights.end(), 0.0);
    for (int tap = 0; op.excludes_outside && tap < taps.width; ++tap) own[tap] /= sum;
  }
}

}  // namespace

std::vector<AxisTaps> PlanInterpolation(const op::Interpolate& op, Ints input, const Ints& output,
                                        const Tensor& target) {
  const std::vector<double> given = target.ToReals();
  std::vector<AxisTaps> passes;
  for (size_t axis = input.size(); axis-- > 0;) {
    const float scale = IsFloat(target.dtype())
                            ? static_cast<float>(given[axis])
                            : static_cast<float>(output[axis]) / static_cast<float>(input[axis]);
    if (scale == 1) continue;
    AddTaps(op, scale,
            passes.emplace_back(Product(input, 0, axis), input[axis], output[axis],
                                Product(input, axis + 1), 1 << static_cast<int>(op.sampling)));
    input[axis] = output[axis];
  }
  if (passes.empty()) passes.push_back({1, 1, 1, Product(input), 1, {0}, {1}});
  return passes;
}

ResizeSample SampleAt(const op::Resize& resize, int64_t position, int64_t input, int64_t output) {
  // Positions are computed in float, because which pixel is nearest depends on it.
  const bool corners = resize.align_corners && output > 1;
  const float scale = static_cast<float>(input - corners) / static_cast<float>(output - corners);
  const float half = resize.half_pixel_centers ? 0.5F : 0;
  const float at = (static_cast<float>(position) + half) * scale - (resize.bilinear ? half : 0);
  const auto clamp = [&](float index) {
    return std::clamp<int64_t>(static_cast<int64_t>(index), 0, input - 1);
  };
  if (!resize.bilinear)
    return {clamp(resize.align_corners ? std::round(at) : std::floor(at)), 0, 0};
  return {clamp(std::floor(at)), clamp(std::ceil(at)), at - std::floor(at)};
}

}  // namespace grapnel
