#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/status.h"
#include "graph/editing/pattern.h"
#include "optimizers/quantization/layers.h"

// Each weight becomes a small integer, times a scale that it shares with the others of its granule:
// an output channel here, or a block along the depth in round_blocks.cc.

namespace grapnel {
namespace {

struct IntegerRange {
  float least, greatest;
};

// Without VNNI, other runtimes multiply bytes with an instruction that adds two neighbouring
// products in 16 bits, and saturates. An activation reaches 255, so two weights of 127 would give
// 64,770. Two of 64 give 32,640, which fits.
IntegerRange RangeOfIntegers(bool avoids_saturation) {
  return avoids_saturation ? IntegerRange{-64, 64} : IntegerRange{-127, 127};
}

// Calls visit(element, its granule) for all elements, without a division for each.
void ForEachInGranules(const Tensor& weights, Granularity granularity, auto visit) {
  const Ints& dims = weights.dims();
  const int64_t size = dims[granularity.axis], inner = Product(dims, granularity.axis + 1),
                outer = Product(dims, 0, granularity.axis);
  const int64_t block = granularity.block, step = block > 0 ? 1 : 0;
  for (int64_t line = 0, element = 0; line < outer * size; ++line) {
    const int64_t first = block > 0
                              ? (line / size * CeilDiv(size, block) + line % size / block) * inner
                              : line % size;
    for (int64_t i = 0; i < inner; ++i) visit(element++, first + i * step);
  }
}

float Rounded(float weight, float scale, IntegerRange range) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves no fraction.
  return (std::clamp(weight / scale, range.least, range.greatest) + kRounder) - kRounder;
}

// Clipping the largest weights a little makes the others finer. This tries a few such scales for
// each granule, and keeps the one with the least squared error.
std::vector<float> BestScales(const Tensor& weights, Granularity granularity, int64_t count,
                              IntegerRange range) {
  const auto* w = weights.data<float>();
  std::vector<float> largest(count, 1e-20F), best(count);
  ForEachInGranules(weights, granularity, [&](int64_t i, int64_t at) {
    largest[at] = std::max(largest[at], std::abs(w[i]));
  });
  std::vector<double> least_errors(count, INFINITY);
  for (const float share : {1.0F, 0.97F}) {
    std::vector<double> errors(count);
    const float factor = share / range.greatest;
    ForEachInGranules(weights, granularity, [&](int64_t i, int64_t at) {
      const double scale = largest[at] * factor,
                   error = w[i] - scale * Rounded(w[i], largest[at] * factor, range);
      errors[at] += error * error;
    });
    for (int64_t at = 0; at < count; ++at) {
      if (errors[at] < least_errors[at])
        least_errors[at] = errors[at], best[at] = largest[at] * factor;
    }
  }
  return best;
}

std::vector<double> StoredBias(const Layer& layer) {
  return ConstantOf(layer.bias->input(layer.bias_operand()))->ToReals();
}

// Rounding moves each output by the weights' errors times their inputs, whose means are known.
void CorrectBias(Layer& layer, const Tensor& weights, const std::vector<double>& means) {
  const Ints& dims = weights.dims();
  const int axis = layer.output_axis(), input_axis = axis == 0 ? 1 : axis - 1;
  const int64_t outputs = dims[axis], inputs = dims[input_axis],
                groups = std::ssize(means) / inputs;
  const Ints strides = StridesOf(dims);
  std::vector<double> bias = StoredBias(layer);
  const auto *w = weights.data<float>(), *scales = layer.scales.data<float>();
  const auto* integers = layer.integers.data<int8_t>();
  ForEachInGranules(weights, layer.granularity, [&](int64_t i, int64_t at) {
    const int64_t output = i / strides[axis] % outputs,
                  input = output / (outputs / groups) * inputs + i / strides[input_axis] % inputs;
    bias[output] += (w[i] - static_cast<float>(integers[i]) * scales[at]) * means[input];
  });
  layer.corrected_bias = Tensor::FromReals(DType::kF32, {outputs}, bias);
}

}  // namespace

Ints Layer::ShareScales(WeightFormat format) {
  const int axis = output_axis();
  Ints dims = weights.dims();
  granularity = format.has_blocks() ? Granularity{1 - axis, format.block} : Granularity{axis};
  if (granularity.block == 0) return {dims[axis]};
  dims[1 - axis] = CeilDiv(dims[1 - axis], format.block);
  return dims;
}

static absl::StatusOr<RoundedWeights> RoundByChannel(const std::vector<ObservedLayer>& sharers,
                                                     const Tensor& weights,
                                                     bool avoids_saturation) {
  const Granularity granularity = sharers[0].layer->granularity;
  const int64_t channels = weights.dims()[granularity.axis];
  const IntegerRange range = RangeOfIntegers(avoids_saturation);
  std::vector<float> scales = BestScales(weights, granularity, channels, range);
  for (const ObservedLayer& sharer : sharers) {
    if (sharer.input == nullptr || sharer.layer->bias == nullptr) continue;
    // A bias may be stored in 32 bits, in steps of the input's scale times this one.
    const std::vector<double> bias = StoredBias(*sharer.layer);
    const double reach = sharer.input->BestRange().scale * 0x1p29;
    for (size_t i = 0; i < scales.size(); ++i)
      scales[i] = std::max(scales[i], static_cast<float>(std::abs(bias[i]) / reach));
  }
  ASSIGN_OR_RETURN(Tensor integers, Tensor::Allocate(DType::kI8, weights.dims()));
  auto* rounded = integers.mutable_data<int8_t>();
  const auto* w = weights.data<float>();
  ForEachInGranules(weights, granularity, [&](int64_t i, int64_t at) {
    rounded[i] = static_cast<int8_t>(Rounded(w[i], scales[at], range));
  });
  return RoundedWeights{integers,
                        Tensor::FromReals(DType::kF32, {channels}, {scales.begin(), scales.end()})};
}

absl::Status QuantizeWeights(const std::vector<ObservedLayer>& sharers, WeightFormat format,
                             bool avoids_saturation) {
  ASSIGN_OR_RETURN(const Tensor weights, sharers[0].layer->WeightsInF32());
  sharers[0].layer->ShareScales(format);
  const Granularity granularity = sharers[0].layer->granularity;
  // What suits one layer's inputs may not suit another's.
  const SecondMoments* moments = sharers.size() == 1 ? sharers[0].moments : nullptr;
  ASSIGN_OR_RETURN(const RoundedWeights rounded,
                   format.has_blocks() ? RoundInBlocks(weights, static_cast<int>(granularity.axis),
                                                       format.dtype, format.block, moments)
                                       : RoundByChannel(sharers, weights, avoids_saturation));
  for (const auto& [layer, input, unused] : sharers) {
    layer->integers = rounded.integers, layer->scales = rounded.scales;
    layer->granularity = granularity;
    if (input != nullptr && layer->bias != nullptr)
      CorrectBias(*layer, weights, input->ChannelMeans());
    for (Layer& other : layer->other_matrices)
      RETURN_IF_ERROR(QuantizeWeights({{&other}}, format, avoids_saturation));
  }
  return absl::OkStatus();
}

}  // namespace grapnel
