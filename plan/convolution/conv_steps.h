#ifndef GRAPNEL_PLAN_CONVOLUTION_CONV_STEPS_H_
#define GRAPNEL_PLAN_CONVOLUTION_CONV_STEPS_H_

#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "graph/bf16_product.h"
#include "graph/types/facts.h"
#include "plan/convolution/window_layout.h"

// A convolution, a matmul or a composite, read as the steps that our own direct kernels have. All
// compute in f32, with channels last.

namespace grapnel {

// One convolution. Its operands are positions among those of the node, or -1.
struct ConvStep {
  Geometry geometry;
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;
  int image = -1, filter = -1, bias = -1, side = -1;
  float side_scale = 1;
  bool bias_last = false;             // It is added after the side input.
  bool filter_is_transposed = false;  // A matmul's may be [outputs, depth].
  bool image_is_transposed = false;   // And its rows may be [depth, pixels].
  bool taps_are_reversed = false;     // As a depthwise convolution's input gradient reads them.
  bool filter_is_fed = false;         // It is then packed on each run, and so is the bias.
  bool gives_moments = false;
  int gate = -1;  // Multiplies the result.
  Bf16Storage in_bf16;

  bool is_pointwise() const { return IsPointwise(geometry); }
  int64_t pixels() const { return geometry.batch * geometry.output_pixels(); }
  int64_t depth() const { return geometry.taps() * (geometry.in_channels / geometry.groups); }
  WindowLayout Windows(bool multiplies_bf16, int64_t lanes, int64_t slices) const {
    return WindowLayout::Of(geometry, multiplies_bf16 ? Dot::kBf16Pairs : Dot::kFloats, lanes,
                            /*converts=*/multiplies_bf16 && !in_bf16.image, slices);
  }
};

// activation(x * scale + bias) on the way into a pointwise convolution.
struct Prologue {
  int scale = -1, bias = -1;
  bool scale_is_uniform = false;
  bool scale_is_per_image = false;  // As in squeeze-and-excite.
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;
};

// Each convolution reads the step before it.
struct ConvSteps {
  std::optional<Prologue> prologue;
  absl::InlinedVector<ConvStep, 3> convs;
};

// For a valid op with static types. Empty if it is anything else.
ConvSteps ConvStepsOf(const Op& op, const std::vector<Facts>& in);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_CONVOLUTION_CONV_STEPS_H_
