#include <algorithm>
#include <array>

#include "kernels/cpu/products/pieces.h"
#include "kernels/cpu/quantized/finisher.h"
#include "kernels/cpu/quantized/winograd_loops.h"
#include "plan/convolution/panels.h"

// Winograd's F(2x2,3x3) in integers: 16 products for four outputs, and not 36. With inputs d and a
// filter g, both less their zero points,
//
//   4 y = A' ((G g G') * (B' d B)) A
//
//   B' = 1  0 -1  0      G = 2  0  0      A' = 1  1  1  0
//        0  1  1  0          1  1  1           0  1 -1 -1
//        0 -1  1  0          1 -1  1
//        0  1  0 -1          0  0  2
//
// G is twice the usual one, which leaves no fractions. A point of the filter is then within 9 * 255
// of zero and one of the inputs within 4 * 255, so both fit in 16 bits. Sums may wrap around on the
// way, but 4 y fits in 32 bits. So the result is exactly the direct kernel's.

namespace grapnel::cpu {
namespace {

class IntegerWinogradConv {
 public:
  IntegerWinogradConv(const Task& task, const IntegerWinogradPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        finisher_(task, plan, /*scales_sums=*/true, scratch),
        x_type_(task.in[plan.x.values].dtype()),
        lanes_(Staging().lanes),
        panel_(PanelLayout::WidestPanel(lanes_)),
        slices_(plan.Slices(task.threads)),
        blocks_(plan.Blocks(task.threads)),
        block_tiles_(CeilDiv(plan.tiles(), blocks_)),
        tile_words_(RoundUp(plan.words(), lanes_)),
        // Cut alike at every size, so that all sizes share one packing.
        panels_(WindowLayout::Of(plan.geometry, Dot::kInt16Pairs, lanes_, /*converts=*/true, 1)
                    .Panels(PanelLayout::IsWideEnoughToShare(plan.columns(), lanes_, task.threads)
                                ? task.threads
                                : 1)),
        inputs_at_(work_.ReserveFloats(kPoints * Staggered(block_tiles_ * tile_words_))),
        sums_at_(work_.ReserveFloats(kPoints * Staggered(block_tiles_ * panel_))),
        pixels_at_(work_.ReserveFloats(4 * block_tiles_ * panel_)),
        padding_at_(scratch.Reserve(plan.geometry.in_channels)),
        work_at_(scratch.Reserve(work_.bytes() * task.threads)),
        zeros_(panel_) {}

  int64_t packed_bytes() const {
    return kPoints * plan_.words() * RoundUp(plan_.columns(), lanes_) * 4;
  }

  absl::Status Pack(const Task& task) {
    const StoredFilter filter(task, plan_);
    const auto pack = [&](std::byte* memory) {
      std::fill_n(memory, packed_bytes(), std::byte{0});
      ParallelFor(std::ssize(panels_), plan_.depth() * panel_,
                  [&](int64_t begin, int64_t end, int) {
                    for (int64_t i = begin; i < end; ++i)
                      PackPanel(filter, panels_[i], reinterpret_cast<int16_t*>(memory));
                  });
    };
    const std::string form =
        absl::StrCat("integer winograd by ", lanes_, " in ", panels_.size(), " for ", task.threads);
    ASSIGN_OR_RETURN(packed_,
                     task.Pack({plan_.w.values, plan_.w.zero}, form, packed_bytes(), pack));
    return absl::OkStatus();
  }

  void operator()(const Buffers& buffers) const {
    const ByteCode code = CodeOf(buffers, -1, plan_.x.zero, x_type_);
    std::fill_n(buffers.Scratch<uint8_t>(padding_at_), plan_.geometry.in_channels, code.zero);
    Finishing finishing = finisher_.Begin(buffers);
    finishing.sums_are_integers = true;
    ParallelFor(blocks_ * slices_, block_tiles_ * plan_.depth() * plan_.columns() / 4 / slices_,
                [&](int64_t begin, int64_t end, int task) {
                  std::byte* work = buffers.scratch + work_at_ + task * work_.bytes();
                  for (int64_t i = begin; i < end; ++i) {
                    const Span tiles = Span{0, plan_.tiles()}.Share(i % blocks_, blocks_);
                    if (tiles.size() == 0) continue;
                    TransformInputs(buffers, code, tiles, work);
                    for (const Panel& panel : SliceOf(panels_, i / blocks_, slices_, lanes_))
                      RunPanel(finishing, tiles, panel, work);
                  }
                });
  }

 private:
  static constexpr int64_t kPoints = IntegerWinogradPlan::kPoints;

  // In words. A panel has a matrix for each point.
  int64_t WeightsAt(const Panel& panel, int64_t point) const {
    return plan_.words() * (kPoints * panel.first_lane + point * panel.stride);
  }
  // A row for each point, which holds one tile after another.
  OutRows PointsAt(std::byte* work, int64_t at, int64_t tile_words) const {
    return {reinterpret_cast<float*>(work + at), Staggered(block_tiles_ * tile_words)};
  }

  void PackPanel(const StoredFilter& filter, const Panel& panel, int16_t* to) const {
    const auto spread = [](int a, int b, int c) {
      return std::array{2 * a, a + b + c, a - b + c, 2 * c};
    };
    const int64_t inputs = plan_.geometry.in_channels;
    for (int64_t input = 0; input < inputs; ++input) {
      for (int64_t i = 0, column = panel.first_channel; i < panel.channels; ++i, ++column) {
        const auto tap = [&](int64_t index) {
          return filter.At(index * inputs + input, column) - filter.Zero(column);
        };
        const std::array lines = {spread(tap(0), tap(1), tap(2)), spread(tap(3), tap(4), tap(5)),
                                  spread(tap(6), tap(7), tap(8))};
        for (int x = 0; x < 4; ++x) {
          const std::array points = spread(lines[0][x], lines[1][x], lines[2][x]);
          for (int y = 0; y < 4; ++y) {
            const int64_t word = WeightsAt(panel, 4 * y + x) + input / 2 * panel.stride + i;
            to[2 * word + input % 2] = static_cast<int16_t>(points[y]);
          }
        }
      }
    }
  }

  void TransformInputs(const Buffers& buffers, ByteCode code, Span tiles, std::byte* work) const {
    const Geometry::Axis &height = plan_.geometry.axes[1], &width = plan_.geometry.axes[2];
    const RowsOf<const uint8_t> image{static_cast<const uint8_t*>(buffers.in[plan_.x.values]),
                                      plan_.geometry.in_channels};
    const auto transform = IntegerWinograd().transform_inputs;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const int64_t line = tile / plan_.tiles_in_line(), index = line / plan_.tile_lines(),
                    top = height.Source(line % plan_.tile_lines() * 2, 0),
                    left = width.Source(tile % plan_.tiles_in_line() * 2, 0);
      std::array<const uint8_t*, kPoints> pixels{};
      for (int64_t i = 0; i < kPoints; ++i) {
        const int64_t y = top + i / 4, x = left + i % 4;
        pixels[i] = y >= 0 && y < height.input && x >= 0 && x < width.input
                        ? image.From((index * height.input + y) * width.input + x).data
                        : buffers.Scratch<uint8_t>(padding_at_);
      }
      transform(
          pixels, image.stride, code,
          PointsAt(work, inputs_at_, tile_words_).From(0, (tile - tiles.begin) * tile_words_));
    }
  }

  void RunPanel(const Finishing& finishing, Span tiles, const Panel& panel, std::byte* work) const {
    const OutRows inputs = PointsAt(work, inputs_at_, tile_words_),
                  sums = PointsAt(work, sums_at_, panel_);
    const auto* weights = reinterpret_cast<const float*>(packed_.get());
    const Multiplier multiply = IntegerMultiplier(Dot::kInt16Pairs, Reach::kBroadcast);
    for (int64_t point = 0; point < kPoints; ++point) {
      multiply({.x = InRows{inputs.From(point).data, tile_words_},
                .y = {sums.From(point).data, panel_},
                .rows = tiles.size(),
                .depth = plan_.words(),
                .width = panel.channels,
                .weights = weights + WeightsAt(panel, point),
                .next_weights = weights + WeightsAt(panel, point + 1),
                .first_sums = zeros_.data()});
    }
    const int64_t height = plan_.geometry.axes[1].output, width = plan_.geometry.axes[2].output;
    const OutRows upper{reinterpret_cast<float*>(work + pixels_at_), panel_},
        lower = upper.From(2 * block_tiles_);
    const auto transform = IntegerWinograd().transform_sums;
    for (int64_t tile = tiles.begin, count = 0; tile < tiles.end; tile += count) {
      const int64_t line = tile / plan_.tiles_in_line(), x = tile % plan_.tiles_in_line() * 2,
                    y = line % plan_.tile_lines() * 2;
      count = std::min(tiles.end - tile, plan_.tiles_in_line() - x / 2);
      for (int64_t i = 0; i < count; ++i)
        transform({sums.data + (tile - tiles.begin + i) * panel_, sums.stride}, panel.channels,
                  upper.From(2 * i), lower.From(2 * i));
      for (int64_t row = y; row < std::min(y + 2, height); ++row) {
        const int64_t first = (line / plan_.tile_lines() * height + row) * width + x;
        Finisher::Apply(Quantized(), finishing, row == y ? upper : lower,
                        {first, first + std::min(2 * count, width - x)},
                        {panel.first_channel, panel.end_channel()});
      }
    }
  }

  IntegerWinogradPlan plan_;
  Finisher finisher_;
  DType x_type_;
  int64_t lanes_, panel_, slices_, blocks_, block_tiles_, tile_words_;
  std::vector<Panel> panels_;
  ScratchLayout work_;  // One thread's.
  int64_t inputs_at_, sums_at_, pixels_at_, padding_at_, work_at_;
  std::vector<int32_t> zeros_;
  std::shared_ptr<std::byte> packed_;
};

}  // namespace

Prepared IntegerWinogradKernel(const Task& task) {
  return PackedKernel<IntegerWinogradConv>(task, *IntegerWinogradPlan::Of(task.op, task.in));
}

}  // namespace grapnel::cpu
