#ifndef GRAPNEL_PLAN_CONVOLUTION_DIRECT_H_
#define GRAPNEL_PLAN_CONVOLUTION_DIRECT_H_

#include <optional>
#include <vector>

#include "plan/convolution/conv_steps.h"

// The convolutions that our own direct kernels take, and the ways to share them between threads.

namespace grapnel {

inline constexpr int kMaxDepthwiseRows = 7;
bool HasDepthwiseLoop(const Geometry& geometry);
// The same loop takes groups of 2, 4, 8 or 16 inputs and as many outputs, this many channels at
// once.
inline constexpr int64_t kGroupedChannels = 16;

// A convolution as a product of pixels by weights. Threads share out runs of pixels times slices of
// output channels.
struct DirectPlan {
  ConvStep conv;
  std::optional<Prologue> prologue;
  int64_t slices = 1;

  // Whether a block's rows must be computed or transposed, and are no windows of the image.
  bool makes_rows() const { return prologue || conv.image_is_transposed; }
};

// A depthwise convolution, and any pointwise ones around it. Threads share out runs of output rows
// times slices of its channels, and take their rows a band at a time through all the steps. One
// that stands alone may give moments, or have small groups.
struct BlockPlan {
  static constexpr int kPixelsAtOnce = 7;

  std::optional<ConvStep> expand;
  ConvStep depthwise;
  std::optional<ConvStep> project;
  int64_t slices = 1;
  int64_t band_rows = 1;

  int64_t rows() const { return depthwise.geometry.batch * depthwise.geometry.axes[1].output; }
  int64_t group_size() const { return depthwise.geometry.in_channels / depthwise.geometry.groups; }
  // Its filter, if that has groups, as the loop packs it.
  int64_t grouped_bytes() const {
    return group_size() == 1
               ? 0
               : 4 * depthwise.depth() * RoundUp(depthwise.geometry.out_channels, kGroupedChannels);
  }
  // The expanded rows that one band reads.
  int64_t ring_rows() const;
  // Whether no expanded row must be kept for the next band.
  bool takes_whole_images() const { return band_rows == depthwise.geometry.axes[1].output; }
};

// Empty if the kernel does not take the steps.
std::vector<DirectPlan> DirectCandidates(const ConvSteps& steps, int threads);
std::vector<BlockPlan> BlockCandidates(const ConvSteps& steps, int threads);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_CONVOLUTION_DIRECT_H_
