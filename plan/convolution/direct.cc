#include "plan/convolution/direct.h"

#include <algorithm>

namespace grapnel {
namespace {

// What a thread may keep between steps and still find in its second cache.
constexpr int64_t kCachedFloats = 48 << 10;

bool SuitsSliding(const Geometry& geometry) {
  const Geometry::Axis &height = geometry.axes[1], &width = geometry.axes[2];
  return geometry.in_channels == geometry.out_channels && geometry.groups > 1 &&
         geometry.rank <= 2 && (width.size == 3 || width.size == 5 || width.size == 7) &&
         height.size <= kMaxDepthwiseRows && height.stride <= 2 && width.stride <= 2 &&
         height.dilation == 1 && width.dilation == 1 &&
         std::max(width.before, width.after) < width.size &&
         std::max(height.before, height.after) < height.size;
}

bool HasSlidingLoop(const ConvStep& conv) {
  const Geometry& geometry = conv.geometry;
  const Bf16Storage& narrow = conv.in_bf16;
  if (narrow.image || narrow.side || narrow.result) return false;
  return HasDepthwiseLoop(geometry) ||
         (SuitsSliding(geometry) && geometry.axes[2].size == 3 && !conv.filter_is_fed &&
          kGroupedChannels % (geometry.in_channels / geometry.groups) == 0);
}

bool IsDensePointwise(const ConvStep& conv) {
  return conv.geometry.groups == 1 && conv.is_pointwise();
}

int64_t BandRows(const BlockPlan& plan) {
  const Geometry& geometry = plan.depthwise.geometry;
  const Geometry::Axis &height = geometry.axes[1], &width = geometry.axes[2];
  // A band's moments are summed in floats.
  constexpr int64_t kTypicalPanel = 32, kSummedPixels = 128;
  const int64_t channels = geometry.in_channels;
  if (plan.depthwise.gives_moments)
    return std::clamp<int64_t>(kSummedPixels / width.output, 1, height.output);
  if (plan.group_size() > 1)
    return std::clamp<int64_t>(kCachedFloats / channels / width.input, 1, height.output);
  if (!plan.expand && !plan.project) return height.output;
  const int64_t whole =
      (plan.expand ? geometry.input_pixels() * (plan.expand->depth() + kTypicalPanel) : 0) +
      (plan.project ? geometry.output_pixels() * channels : 0);
  if (whole <= kCachedFloats) return height.output;
  const int64_t per_row = channels * ((plan.expand ? width.input * height.stride : 0) +
                                      (plan.project ? width.output : 0));
  return std::clamp<int64_t>(kCachedFloats / 2 / per_row, 1, height.output);
}

}  // namespace

bool HasDepthwiseLoop(const Geometry& geometry) {
  return geometry.groups == geometry.in_channels && SuitsSliding(geometry);
}

int64_t BlockPlan::ring_rows() const {
  const Geometry::Axis& height = depthwise.geometry.axes[1];
  return std::min((band_rows - 1) * height.stride + height.size, height.input);
}

std::vector<DirectPlan> DirectCandidates(const ConvSteps& steps, int threads) {
  if (steps.convs.size() != 1) return {};
  const ConvStep& conv = steps.convs[0];
  if ((steps.prologue && !IsDensePointwise(conv)) || conv.taps_are_reversed ||
      !WindowLayout::Fits(conv.geometry))
    return {};
  std::vector<DirectPlan> plans;
  // Moments are summed over whole rows.
  for (int slices = 1; slices <= (conv.gives_moments ? 1 : threads); ++slices) {
    if (threads % slices == 0) plans.push_back({conv, steps.prologue, slices});
  }
  return plans;
}

std::vector<BlockPlan> BlockCandidates(const ConvSteps& steps, int threads) {
  if (steps.prologue) return {};
  const auto& convs = steps.convs;
  const auto middle = std::ranges::find_if(convs, HasSlidingLoop);
  if (middle == convs.end() || middle - convs.begin() > 1 || convs.end() - middle > 2) return {};
  BlockPlan plan{.depthwise = *middle};
  if (convs.size() > 1 && (middle->gives_moments || plan.group_size() > 1)) return {};
  if (middle != convs.begin()) plan.expand = convs.front();
  if (middle + 1 != convs.end()) plan.project = convs.back();
  if (plan.expand && (!IsDensePointwise(*plan.expand) || plan.expand->side >= 0)) return {};
  if (plan.project && (!IsDensePointwise(*plan.project) || plan.depthwise.side >= 0)) return {};
  plan.band_rows = BandRows(plan);
  std::vector<BlockPlan> plans;
  // A projection and the moments take whole pixels, so one thread must have all the channels.
  for (; plan.slices <= (plan.project || middle->gives_moments ? 1 : threads); ++plan.slices) {
    if (threads % plan.slices == 0) plans.push_back(plan);
  }
  return plans;
}

}  // namespace grapnel
