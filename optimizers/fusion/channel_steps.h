#ifndef GRAPNEL_OPTIMIZERS_FUSION_CHANNEL_STEPS_H_
#define GRAPNEL_OPTIMIZERS_FUSION_CHANNEL_STEPS_H_

#include <optional>
#include <vector>

#include "graph/graph.h"

// Recognizes ops that scale and shift each channel of an image.

namespace grapnel::passes {

// How an operand varies over an image that it is broadcast against.
enum class Spread { kScalar, kPerChannel, kWhole, kOther };
Spread SpreadOf(const Shape& operand, const Shape& image, int channel_axis);

bool OnlyFirstOutputIsRead(const Node& node);

// x * scale + shift. Each holds one number, or one per channel.
struct ChannelStep {
  std::vector<double> scale = {1};
  std::vector<double> shift = {0};
  std::vector<double> spread;  // Only for a batch norm: the standard deviation of its result.

  ChannelStep Then(const ChannelStep& next) const;
  bool FitsFloat() const;
  bool shifts() const;

  // Whether Then(next) may stand for the two steps on `start`, by the rule of sum_order.h.
  bool MayJoin(const ChannelStep& next, const Value& start) const;
};

// What `node` does to its operand `image`, if that is a step by constants: any spelling of a bias,
// a scale, or an inference batch norm.
std::optional<ChannelStep> ConstantStep(const Node& node, const Value* image, int channel_axis);

}  // namespace grapnel::passes

#endif  // GRAPNEL_OPTIMIZERS_FUSION_CHANNEL_STEPS_H_
