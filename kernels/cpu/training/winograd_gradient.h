#ifndef GRAPNEL_KERNELS_CPU_TRAINING_WINOGRAD_GRADIENT_H_
#define GRAPNEL_KERNELS_CPU_TRAINING_WINOGRAD_GRADIENT_H_

#include <array>
#include <cmath>

#include "kernels/cpu/convolution/winograd_tiles.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/cpu/training/loops.h"
#include "plan/convolution/filter_gradient.h"

// A 3x3 filter's gradient, a chunk of tiles at a time. The threads first transform a chunk into one
// matrix for each point, and then share out blocks of the filter and add the chunk's products to
// them. Each sum has one owner, so the result does not depend on the number of threads.
//
// With Winograd's algorithm every input of a tile meets every gradient of it, and the pairs that no
// tap joins cancel only up to rounding. A no-data value whose own gradient is masked to zero would
// so swamp the result. That shows afterwards, as sums at the points that dwarf the taps made from
// them, and that run's gradient is then summed again directly.

namespace grapnel::cpu {

class WinogradGradient {
 public:
  WinogradGradient(const Task& task, const FilterGradientPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        height_(plan.geometry.axes[1]),
        width_(plan.geometry.axes[2]),
        inputs_(plan.geometry.in_channels),
        outputs_(plan.geometry.out_channels),
        x_plane_(Staggered(plan.tiles_at_once() * Staggered(inputs_))),
        dy_plane_(Staggered(plan.tiles_at_once() * Staggered(outputs_))),
        x_at_(scratch.ReserveFloats(kPoints * x_plane_)),
        dy_at_(scratch.ReserveFloats(kPoints * dy_plane_)),
        sums_at_(scratch.ReserveFloats(task.threads * kPoints * kSumsPlane)),
        input_blocks_(CeilDiv(inputs_, kInputsAtOnce)),
        output_blocks_(CeilDiv(outputs_, FilterGradientPlan::kOutputsAtOnce)),
        energies_at_(scratch.Reserve(inputs_ * output_blocks_ * int64_t{sizeof(CollectedEnergy)})),
        zeros_(std::max(inputs_, outputs_)) {
    while (input_blocks_ * output_blocks_ % task.threads != 0 &&
           inputs_ >= (input_blocks_ + 1) * 2 * kRowsAtOnce)
      ++input_blocks_;
  }

  void operator()(const Buffers& buffers) const {
    for (int64_t first = 0; first < plan_.tiles(); first += plan_.tiles_at_once()) {
      const int64_t count = std::min(plan_.tiles_at_once(), plan_.tiles() - first);
      ParallelFor(count, kPoints * (inputs_ + outputs_), [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) Prepare(buffers, first + i, i);
      });
      ParallelFor(
          input_blocks_ * output_blocks_, count * kPoints * FilterGradientPlan::kOutputsAtOnce,
          [&](int64_t begin, int64_t end, int thread) {
            for (int64_t i = begin; i < end; ++i) {
              const int64_t output = i / input_blocks_ * FilterGradientPlan::kOutputsAtOnce;
              AddBlock(buffers,
                       Span{0, inputs_}.Share(i % input_blocks_, input_blocks_, kRowsAtOnce),
                       {output, std::min(output + FilterGradientPlan::kOutputsAtOnce, outputs_)},
                       count, first > 0, thread);
            }
          });
    }
  }

  // After a run. On random data the measured points have about 60 times
  // the energy of a channel's taps, and 17,000 times that of the least tap. The limits allow some
  // 30 times the usual error. A tap may be zero by right in a channel that is seldom active, so
  // single taps are judged over all channels together.
  bool IsAccurate(const Buffers& buffers) const {
    constexpr double kMostTimesTaps = 6e4, kMostTimesLeastTap = 2e7;
    double all_points = 0, least_taps = 0;
    for (int64_t c = 0; c < inputs_; ++c) {
      double points = 0, taps = 0;
      for (int64_t block = 0; block < output_blocks_; ++block) {
        const CollectedEnergy& energy = EnergyOf(buffers, c, block);
        points += energy.points, taps += energy.taps, least_taps += energy.least_tap;
      }
      if (!std::isfinite(points) || points > kMostTimesTaps * taps) return false;
      all_points += points;
    }
    return all_points <= kMostTimesLeastTap * least_taps;
  }

 private:
  static constexpr int64_t kRowsAtOnce = 6, kInputsAtOnce = FilterGradientPlan::kTiledInputsAtOnce,
                           kPoints = FilterGradientPlan::kTilePoints;
  static constexpr int64_t kSumsPlane = kInputsAtOnce * FilterGradientPlan::kOutputsAtOnce + 16;

  CollectedEnergy& EnergyOf(const Buffers& buffers, int64_t input, int64_t output_block) const {
    return buffers.Scratch<CollectedEnergy>(energies_at_)[output_block * inputs_ + input];
  }

  void Prepare(const Buffers& buffers, int64_t item, int64_t slot) const {
    constexpr int kSide = FilterGradientPlan::kTileSide;
    const int64_t line = item / plan_.tiles_along(2);
    const int64_t image = line / plan_.tiles_along(1), top = line % plan_.tiles_along(1) * kSide,
                  left = item % plan_.tiles_along(2) * kSide;
    const auto input = [&](int64_t i, int64_t j) {
      const int64_t y = height_.Source(top, i), x = width_.Source(left, j);
      const bool is_inside = y >= 0 && y < height_.input && x >= 0 && x < width_.input;
      return is_inside ? buffers.In(0) + ((image * height_.input + y) * width_.input + x) * inputs_
                       : zeros_.data();
    };
    const auto gradient = [&](int64_t i, int64_t j) {
      const bool is_inside = top + i < height_.output && left + j < width_.output;
      return is_inside
                 ? buffers.In(2) +
                       ((image * height_.output + top + i) * width_.output + left + j) * outputs_
                 : zeros_.data();
    };
    float *x = buffers.Scratch(x_at_) + slot * Staggered(inputs_),
          *dy = buffers.Scratch(dy_at_) + slot * Staggered(outputs_);
    std::array<const float*, FilterGradientPlan::kTilePoints> pixels{};
    for (int i = 0; i < std::ssize(pixels); ++i)
      pixels[i] = input(i / (kSide + 2), i % (kSide + 2));
    WinogradLoopsFor(0).transform_input(pixels.data(), inputs_, x, x_plane_);
    for (int i = 0; i < kSide * kSide; ++i) pixels[i] = gradient(i / kSide, i % kSide);
    Training().transform_gradient(pixels.data(), outputs_, dy, dy_plane_);
  }

  void AddBlock(const Buffers& buffers, Span inputs, Span outputs, int64_t count, bool adds,
                int thread) const {
    const TrainingLoops& loops = Training();
    const OutRows filter = OutRows{buffers.Out(), outputs_}.From(inputs.begin, outputs.begin);
    const OutRows sums{buffers.Scratch(sums_at_) + thread * kPoints * kSumsPlane,
                       FilterGradientPlan::kOutputsAtOnce};
    for (int64_t point = 0; point < kPoints; ++point) {
      loops.multiply_outer(
          {{buffers.Scratch(x_at_) + point * x_plane_ + inputs.begin, Staggered(inputs_)},
           {buffers.Scratch(dy_at_) + point * dy_plane_ + outputs.begin, Staggered(outputs_)},
           sums.From(0, point * kSumsPlane),
           count,
           inputs.size(),
           outputs.size()});
    }
    for (int64_t i = 0; i < inputs.size(); ++i) {
      CollectedEnergy& energy =
          EnergyOf(buffers, inputs.begin + i, outputs.begin / FilterGradientPlan::kOutputsAtOnce);
      const float earlier_points = adds ? energy.points : 0;
      energy = loops.collect_taps({sums.From(i).data, kSumsPlane},
                                  {filter.From(i).data, inputs_ * outputs_}, outputs.size(), adds);
      energy.points += earlier_points;
    }
  }

  FilterGradientPlan plan_;
  Geometry::Axis height_, width_;
  int64_t inputs_, outputs_, x_plane_, dy_plane_, x_at_, dy_at_, sums_at_, input_blocks_,
      output_blocks_, energies_at_;
  std::vector<float> zeros_;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_TRAINING_WINOGRAD_GRADIENT_H_
