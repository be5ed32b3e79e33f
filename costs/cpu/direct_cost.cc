#include <algorithm>

#include "costs/cpu/blocking_cost.h"
#include "costs/products.h"

// Prices of the direct kernels, in vector instructions on each thread.

namespace grapnel {
namespace {

// For each vector: storing a sum with its bias and clamp, and a prologue.
constexpr double kStoreSteps = 4, kPrologueSteps = 4;
// A vector that one core packs and another reads takes as long as several instructions.
constexpr double kPackSteps = 16;
// A transposing copy moves four numbers at a time.
constexpr double kTransposeStepsPerLane = 1;
// Each of a depthwise convolution's multiply-adds has half a load beside it.
constexpr double kDepthwiseSteps = 1.5, kGroupedSteps = 1.25;

// Vector instructions, by what they are for.
struct Steps {
  double products = 0, activations = 0, other = 0;

  void operator+=(const Steps& more) {
    products += more.products, activations += more.activations, other += more.other;
  }
  double total() const { return products + activations + other; }
};

struct Thread {
  const Device& device;

  double Vectors(int64_t channels, int64_t slices = 1) const {
    return Real(CeilDiv(CeilDiv(channels, device.lanes), slices));
  }
  double Microseconds(double steps) const {
    return steps * device.lanes * device.threads / device.vector_gflops / 1e3;
  }
  double MemoryMicroseconds(double floats) const {
    return floats * sizeof(float) / device.gigabytes_per_second / 1e3;
  }

  BlockingCost Priced(const auto& plan, const Steps& steps, double floats_read_again) const {
    return {plan, Microseconds(steps.total()), Microseconds(steps.products),
            Microseconds(steps.activations), MemoryMicroseconds(floats_read_again)};
  }

  Steps ProductSteps(const ConvStep& conv, double pixels, int64_t slices, bool in_bf16) const {
    const WindowLayout layout = conv.Windows(in_bf16, device.lanes, slices);
    const double sums = pixels * Vectors(layout.padded_outputs(), slices);
    return {sums * Real(layout.depth()) * StepsPerDot(layout) * device.vector_gflops * 2 /
                device.fma_gflops,
            sums * ActivationSteps(conv.activation),
            sums * kStoreSteps + pixels * StagingSteps(layout)};
  }

  BlockingCost operator()(const DirectPlan& plan) const {
    const ConvStep& conv = plan.conv;
    const int64_t runs = device.threads / plan.slices;
    const double pixels = Real(CeilDiv(conv.pixels(), runs));
    Steps steps = ProductSteps(conv, pixels, plan.slices, RunsInBf16(conv, device));
    if (plan.makes_rows()) {
      steps.other += pixels * Vectors(conv.depth()) *
                     (plan.prologue ? kPrologueSteps + ActivationSteps(plan.prologue->activation)
                                    : kTransposeStepsPerLane * device.lanes);
    }
    // A gate and the moments each take one more pass over results that are in cache.
    if (conv.gate >= 0 || conv.gives_moments)
      steps.other += kStoreSteps * pixels * Vectors(conv.geometry.out_channels, plan.slices);
    if (conv.filter_is_fed)
      steps.other +=
          kPackSteps * Real(conv.depth()) * Vectors(conv.geometry.out_channels, device.threads);
    // Each run of pixels reads all its weights, and each slice all its pixels.
    const double again =
        Real(runs - 1) * Real(conv.depth()) * Real(conv.geometry.out_channels) +
        Real(plan.slices - 1) * Real(conv.pixels()) * Real(conv.geometry.in_channels);
    return Priced(plan, steps, again);
  }

  BlockingCost operator()(const BlockPlan& plan) const {
    const Geometry& geometry = plan.depthwise.geometry;
    const Geometry::Axis &height = geometry.axes[1], &width = geometry.axes[2];
    const int64_t runs = device.threads / plan.slices, rows = CeilDiv(plan.rows(), runs);
    const double sums = Real(rows) * Real(RoundUp(width.output, BlockPlan::kPixelsAtOnce)) *
                        Vectors(geometry.in_channels, plan.slices);
    Steps steps{0, sums * ActivationSteps(plan.depthwise.activation),
                sums * (Real(plan.depthwise.depth()) *
                            (plan.group_size() == 1 ? kDepthwiseSteps : kGroupedSteps) +
                        kStoreSteps * (1 + plan.depthwise.gives_moments))};
    double weights = 0, again = 0;
    if (plan.expand) {
      // A run that begins or ends within an image expands the rows at its edge a second time.
      const int64_t halo =
          rows % height.output == 0 ? 0 : std::max<int64_t>(height.size - height.stride, 0);
      const double input_rows = Real(rows) * Real(height.input) / Real(height.output) +
                                Real(halo) * Real(runs - 1) / Real(runs);
      steps += ProductSteps(*plan.expand, input_rows * Real(width.input), plan.slices,
                            RunsInBf16(*plan.expand, device));
      weights += Real(plan.expand->depth());
      again += Real(plan.slices - 1) * Real(plan.expand->pixels()) * Real(plan.expand->depth());
    } else if (plan.slices > 1 && plan.group_size() == 1) {
      // A thread's prefetcher draws in its neighbours' channels too.
      again += Real(plan.depthwise.pixels()) * Real(geometry.in_channels);
    }
    if (plan.project) {
      steps += ProductSteps(*plan.project, Real(rows) * Real(width.output), 1,
                            RunsInBf16(*plan.project, device));
      weights += Real(plan.project->geometry.out_channels);
    }
    again += Real(runs - 1) * (weights + Real(plan.depthwise.depth())) * Real(geometry.in_channels);
    return Priced(plan, steps, again);
  }
};

}  // namespace

// Only a tile of several vectors loads less than a word for each multiply-add.
double StepsPerDot(const WindowLayout& layout) {
  if (layout.is_lanewise()) return layout.reach == Reach::kOwn ? 1.6 : 2.2;
  return layout.group_outputs() <= layout.lanes ? 1.25 : 1;
}

double StagingSteps(const WindowLayout& layout) {
  constexpr double kCopySteps = 3;
  if (!layout.is_staged) return 0;
  const auto& [depth, height, width] = layout.geometry.axes;
  // Beyond the lines that each output line adds, a block's first needs those of a whole window.
  const double block_lines = std::max(Real(layout.block_pixels) / Real(width.output), 1.0),
               lines =
                   Real(layout.line_step) +
                   Real((height.size - 1) * layout.tap_step + 1 - layout.line_step) / block_lines;
  return kCopySteps * Real(depth.size) * lines * Real(width.stride) *
         Real(layout.pixel_words * (layout.dot == Dot::kBf16Pairs ? 2 : 1)) / Real(layout.lanes);
}

// Its loop is a little slower than ours, and it starts more slowly.
double LibraryMicroseconds(const ConvStep& conv, const Device& device) {
  constexpr double kSlowdown = 1.12, kLaunches = 4;
  const Thread thread{device};
  const Steps steps = thread.ProductSteps(conv, Real(conv.pixels()) / device.threads, 1, false);
  // It leaves out each tap that falls on padding, and a wide dilation has many.
  double inside = 1;
  for (const Geometry::Axis& axis : conv.Windows(false, device.lanes, 1).geometry.axes) {
    if (axis.dilation > 1 && axis.size > 1)
      inside *= std::clamp(1 - Real(axis.before + axis.after) / Real(axis.output) / 4, 0.5, 1.0);
  }
  return thread.Microseconds(kSlowdown * inside * steps.total() + steps.activations) +
         kLaunches * device.launch_us;
}

BlockingCost PriceBlocking(const DirectPlan& plan, const Device& device) {
  return Thread{device}(plan);
}
BlockingCost PriceBlocking(const BlockPlan& plan, const Device& device) {
  return Thread{device}(plan);
}

BlockingCost CheapestDirect(const ConvSteps& steps, const Device& device) {
  return Cheapest(DirectCandidates(steps, device.threads), Thread{device});
}

BlockingCost CheapestBlock(const ConvSteps& steps, const Device& device) {
  return Cheapest(BlockCandidates(steps, device.threads), Thread{device});
}

}  // namespace grapnel
