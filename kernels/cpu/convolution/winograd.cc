#include <algorithm>
#include <cmath>

#include "kernels/cpu/convolution/winograd_tiles.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/threads/parallel.h"

// Winograd's transforms mix all the inputs of a tile, and an input outside an output's window
// cancels only up to rounding. So each output's error is about 1e-7 of the largest inputs in its
// tile, where a direct sum's is that of those in its window. Beside a raster's no-data value of
// -9999 that is 1e-3, and a NaN takes the whole tile.
//
// Each tile is therefore measured while it is transformed, and summed directly if it is too uneven.
// The measure is energy: the inputs' squares, each times its channel's gain, which is the sum of
// the squares of that channel's weights. So a channel counts by what it adds to the result,
// whatever its unit. Within a window each tap has a gain too, since a filter may mask some out.
// The choice rests on the tile's own inputs, and nothing is kept between runs.

namespace grapnel::cpu {
namespace {

// An even tile of 6x6 has 4 times the energy of a 3x3 window. This allows 1,024 times that, and so
// 32 times the usual error. An overflow or a NaN fails too.
bool IsEvenEnough(float tile_energy, float least_window_energy) {
  constexpr float kMostTimesAWindow = 4096;
  return std::isfinite(tile_energy) && tile_energy <= kMostTimesAWindow * least_window_energy;
}

class WinogradConv {
 public:
  WinogradConv(const Task& task, const WinogradPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        loops_(WinogradLoopsFor(plan.tile_index)),
        epilogue_(task),
        backward_(Holds<op::ConvBackpropInput>(task.op)),
        planes_(plan.geometry.axes[0].size),
        channels_(plan.geometry.in_channels),
        taps_(plan.tile().taps()),
        inputs_(plan.inputs()),
        outputs_(plan.geometry.out_channels),
        x_pitch_(task.InPitch(backward_ ? 2 : 0)),
        y_pitch_(task.OutPitch()),
        points_(plan.tile().points()),
        panels_(CeilDiv(outputs_, loops_.panel)),
        v_stride_(Staggered(inputs_)),
        v_plane_(Staggered(plan.block_tiles() * v_stride_)),
        m_plane_(Staggered(plan.block_tiles() * loops_.panel)),
        depth_(taps_ * inputs_),
        // A direct sum takes a panel of the filter, and each output's sums and window.
        thread_floats_(std::max(
            points_ * (v_plane_ + m_plane_),
            Staggered(depth_ * loops_.panel + kMostOutputs * (loops_.panel + Staggered(depth_))))),
        work_at_(scratch.ReserveFloats(thread_floats_ * ThreadCount())),
        filter_at_(task.in[1].constant ? -1 : scratch.ReserveFloats(FilterFloats())),
        zeros_(inputs_) {}

  int64_t packed_bytes() const { return filter_ ? FilterFloats() * int64_t{sizeof(float)} : 0; }

  absl::Status PackConstantFilter(const Task& task) {
    const auto pack = [&](std::byte* memory) {
      TransformFilter(task.Constant(1), reinterpret_cast<float*>(memory));
    };
    const std::string form = absl::StrCat("winograd ", plan_.tile_index, backward_ ? " back " : " ",
                                          planes_, " ", channels_, " ", outputs_);
    ASSIGN_OR_RETURN(filter_, task.Pack({1}, form, FilterFloats() * int64_t{sizeof(float)}, pack));
    return absl::OkStatus();
  }

  absl::Status operator()(const Buffers& buffers) const {
    ASSIGN_OR_RETURN(AffineTerms terms, epilogue_.Terms(buffers));
    const AffineTerms late{.activation = terms.activation, .alpha = terms.alpha};
    if (terms.activation != UnaryKind::kRelu) terms.activation = UnaryKind::kIdentity;
    float* u = filter_ ? reinterpret_cast<float*>(filter_.get()) : buffers.Scratch(filter_at_);
    if (!filter_) TransformFilter(buffers.In(1), u);
    ParallelFor(plan_.blocks * plan_.slices, points_ * inputs_ * outputs_,
                [&](int64_t begin, int64_t end, int part) {
                  float* v = buffers.Scratch(work_at_) + part * thread_floats_;
                  for (int64_t i = begin; i < end; ++i)
                    RunBlock(i % plan_.blocks, i / plan_.blocks, buffers, terms, u, v);
                });
    if (late.activation != terms.activation) {
      ParallelFor(plan_.geometry.batch * plan_.geometry.output_pixels(), outputs_,
                  [&](int64_t begin, int64_t end, int) {
                    Rows().activate(late.activation, late.alpha,
                                    OutRows{buffers.Out(), y_pitch_}.From(begin), end - begin,
                                    outputs_);
                  });
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kMostOutputs = 16;  // Of a tile.
  using Pixels = std::array<const float*, kMaxWinogradPoints>;

  struct Corner {
    int64_t image, row, column;  // Each plane of the output counts as an image.
  };
  Corner CornerOf(int64_t tile) const {
    const auto first_output = [&](int64_t index, int axis, int64_t outputs) {
      const int64_t dilation = plan_.geometry.axes[axis].dilation;
      return dilation == 1 ? index * outputs
                           : index / dilation * dilation * outputs + index % dilation;
    };
    const int64_t line = tile / plan_.tile_columns;
    return {line / plan_.tile_rows,
            first_output(line % plan_.tile_rows, 1, plan_.tile().rows.outputs),
            first_output(tile % plan_.tile_columns, 2, plan_.tile().columns.outputs)};
  }

  // The transformed filter is followed by the gains of the input channels, those of the taps, and
  // each panel's part of the first.
  int64_t GainsAt() const { return panels_ * points_ * inputs_ * loops_.panel; }
  int64_t FilterFloats() const { return GainsAt() + planes_ * taps_ + (1 + panels_) * inputs_; }

  // Only the ratios of gains matter. The floor keeps a dead channel's energy from being subnormal,
  // which is slow.
  static void ScaleToLargest(float* gains, int64_t count) {
    constexpr float kLeastGain = 1e-20F;
    const float largest = Rows().extreme(/*smallest=*/false, gains, count);
    for (int64_t i = 0; i < count; ++i)
      gains[i] = largest == 0 ? 1 : std::max(gains[i] / largest, kLeastGain);
  }

  // From a sample of each tap's weights, which shows any mask that the channels share.
  void MeasureTaps(const float* w, float* gains) const {
    constexpr int64_t kSamples = 128;
    const int64_t taps = taps_, count = channels_ * outputs_, step = count / kSamples | 1;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float* weights = w + (backward_ ? taps - 1 - tap : tap) * count;
      float squares = 0;
      for (int64_t i = 0; i < count; i += step) squares += weights[i] * weights[i];
      gains[tap] = squares;
    }
    ScaleToLargest(gains, taps);
  }

  // One input channel's weights for one panel, as a row for each tap. A gradient flips the taps and
  // swaps the channels.
  void GatherTaps(const float* w, int64_t c, int64_t index, OutRows to) const {
    const int64_t taps = taps_, first = index * loops_.panel,
                  width = std::min(loops_.panel, outputs_ - first);
    w += c / channels_ * taps * channels_ * outputs_;
    c %= channels_;
    for (int64_t tap = 0; tap < taps; ++tap) {
      float* row = to.From(tap).data;
      if (!backward_) std::copy_n(w + (tap * channels_ + c) * outputs_ + first, width, row);
      for (int64_t k = 0; backward_ && k < width; ++k)
        row[k] = w[((taps - 1 - tap) * outputs_ + first + k) * inputs_ + c];
    }
  }

  // Into [panel, point, input, panel's outputs].
  void TransformFilter(const float* w, float* u) const {
    const int64_t panel = loops_.panel, plane = inputs_ * panel;
    float *gains = u + GainsAt(), *parts = gains + inputs_ + planes_ * taps_;
    ParallelFor(panels_, points_ * plane, [&](int64_t begin, int64_t end, int) {
      for (int64_t index = begin; index < end; ++index) {
        std::array<float, size_t{kMaxWinogradPoints} * kMaxWinogradPanel> gathered{};
        for (int64_t c = 0; c < inputs_; ++c) {
          GatherTaps(w, c, index, {gathered.data(), panel});
          parts[index * inputs_ + c] = loops_.transform_filter(
              gathered.data(), u + index * points_ * plane + c * panel, plane);
        }
      }
    });
    std::fill_n(gains, inputs_, 0);
    Rows().add_rows(parts, panels_, inputs_, gains);
    ScaleToLargest(gains, inputs_);
    for (int64_t i = 0; i < planes_; ++i)
      MeasureTaps(w + i * taps_ * channels_ * outputs_, gains + inputs_ + i * taps_);
  }

  // Of `most` positions that are `step` apart from `first` on, how many lie below `end`.
  static int64_t CountBelow(int64_t first, int64_t end, int64_t step, int64_t most) {
    if (first >= end) return 0;
    return first + (most - 1) * step < end ? most : CeilDiv(end - first, step);
  }

  // The input at each point of a tile, row by row, in one plane.
  void FindPixels(const Buffers& buffers, const Corner& corner, int64_t plane,
                  Pixels& pixels) const {
    const auto& [depth, height, width] = plan_.geometry.axes;
    const int64_t rows = plan_.tile().rows.points(), columns = plan_.tile().columns.points(),
                  top = corner.row - height.before, left = corner.column - width.before,
                  z = depth.Source(corner.image % depth.output, plane),
                  image = corner.image / depth.output * depth.input + z;
    const Span down{
        CountBelow(top, 0, height.dilation, rows),
        z >= 0 && z < depth.input ? CountBelow(top, height.input, height.dilation, rows) : 0},
        across{CountBelow(left, 0, width.dilation, columns),
               CountBelow(left, width.input, width.dilation, columns)};
    if (down.size() < rows || across.size() < columns) pixels.fill(zeros_.data());
    const float* x = buffers.In(backward_ ? 2 : 0);
    for (int64_t i = down.begin; i < down.end; ++i) {
      const int64_t first = (image * height.input + top + i * height.dilation) * width.input + left;
      for (int64_t j = across.begin; j < across.end; ++j)
        pixels[i * columns + j] = x + (first + j * width.dilation) * x_pitch_;
    }
  }

  // Calls visit(output, tap, point) for each input in the window of each output of a tile.
  void ForEachTap(const OutputTile& place, auto visit) const {
    const WinogradTile& tile = plan_.tile();
    for (int64_t row = 0, output = 0; row < place.rows; ++row) {
      for (int64_t column = 0; column < place.columns; ++column, ++output) {
        for (int64_t i = 0, tap = 0; i < tile.rows.taps; ++i) {
          for (int64_t j = 0; j < tile.columns.taps; ++j, ++tap)
            visit(output, tap, (row + i) * tile.columns.points() + column + j);
        }
      }
    }
  }

  // False if the tile must be summed directly. A few of its pixels mostly settle that.
  bool TransformInput(const Buffers& buffers, const Corner& corner, const OutputTile& place,
                      const float* gains, Pixels& pixels, float* v) const {
    const float* tap_gains = gains + inputs_;
    float total = 0, least_center = 0;
    for (int64_t plane = 0; plane < planes_; ++plane) {
      FindPixels(buffers, corner, plane, pixels);
      const int64_t first = plane * channels_;
      const TileEnergy tile = loops_.transform_and_measure(pixels.data(), channels_, v + first,
                                                           v_plane_, gains + first, place);
      total += tile.total;
      least_center += tile.least_center * tap_gains[plane * taps_ + taps_ / 2];
    }
    if (IsEvenEnough(total, least_center)) return true;
    std::array<float, kMaxWinogradPoints> energies{};
    std::array<float, kMostOutputs> windows{};
    for (int64_t plane = 0; plane < planes_; ++plane) {
      FindPixels(buffers, corner, plane, pixels);
      for (int64_t point = 0; point < points_; ++point)
        energies[point] = loops_.pixel_energy(pixels[point], gains + plane * channels_, channels_);
      ForEachTap(place, [&](int64_t output, int64_t tap, int64_t point) {
        windows[output] += energies[point] * tap_gains[plane * taps_ + tap];
      });
    }
    return IsEvenEnough(
        total, *std::min_element(windows.begin(), windows.begin() + place.rows * place.columns));
  }

  OutputTile PlaceOf(const Corner& corner) const {
    const Geometry::Axis &height = plan_.geometry.axes[1], &width = plan_.geometry.axes[2];
    const int64_t pixel =
        (corner.image * height.output + corner.row) * width.output + corner.column;
    return {
        .offset = pixel * y_pitch_,
        .row_stride = std::min(height.dilation, height.output) * width.output * y_pitch_,
        .column_stride = std::min(width.dilation, width.output) * y_pitch_,
        .rows = CountBelow(corner.row, height.output, height.dilation, plan_.tile().rows.outputs),
        .columns =
            CountBelow(corner.column, width.output, width.dilation, plan_.tile().columns.outputs)};
  }

  OutputTile InPanel(OutputTile place, int64_t index) const {
    place.offset += place.first_channel = index * loops_.panel;
    place.channels = std::min(loops_.panel, outputs_ - place.first_channel);
    return place;
  }

  void RunBlock(int64_t block, int64_t slice, const Buffers& buffers, const AffineTerms& terms,
                const float* u, float* v) const {
    const Span tiles = Span{0, plan_.tiles()}.Share(block, plan_.blocks),
               panels = Span{0, panels_}.Share(slice, plan_.slices);
    std::array<OutputTile, WinogradPlan::kMaxBlockTiles> places;
    std::vector<Corner> uneven;
    int64_t count = 0;
    Pixels pixels{};
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const Corner corner = CornerOf(tile);
      places[count] = PlaceOf(corner);
      if (TransformInput(buffers, corner, places[count], u + GainsAt(), pixels,
                         v + count * v_stride_)) {
        ++count;
      } else {
        uneven.push_back(corner);
      }
    }
    float* m = v + points_ * v_plane_;
    for (int64_t index = panels.begin; index < panels.end && count > 0; ++index) {
      for (int64_t point = 0; point < points_; ++point) {
        loops_.multiply(v + point * v_plane_, v_stride_, count,
                        u + (index * points_ + point) * inputs_ * loops_.panel, inputs_,
                        m + point * m_plane_);
      }
      for (int64_t t = 0; t < count; ++t) {
        loops_.transform_output(m + t * loops_.panel, m_plane_, InPanel(places[t], index), terms,
                                buffers.Out());
      }
    }
    for (int64_t index = panels.begin; index < panels.end && !uneven.empty(); ++index)
      SumDirectly(uneven, index, buffers, terms, v);
  }

  // One panel of these tiles' outputs, as the product of their windows with the plain filter.
  void SumDirectly(const std::vector<Corner>& corners, int64_t index, const Buffers& buffers,
                   const AffineTerms& terms, float* work) const {
    const int64_t panel = loops_.panel;
    float *filter = work, *sums = filter + depth_ * panel;
    const OutRows windows{sums + kMostOutputs * panel, Staggered(depth_)};
    std::fill_n(filter, depth_ * panel, 0);
    for (int64_t c = 0; c < inputs_; ++c)
      GatherTaps(buffers.In(1), c, index, {filter + c * panel, inputs_ * panel});
    Pixels pixels{};
    for (const Corner& corner : corners) {
      const OutputTile place = InPanel(PlaceOf(corner), index);
      for (int64_t plane = 0; plane < planes_; ++plane) {
        FindPixels(buffers, corner, plane, pixels);
        ForEachTap(place, [&](int64_t output, int64_t tap, int64_t point) {
          std::copy_n(pixels[point], channels_,
                      windows.From(output, tap * inputs_ + plane * channels_).data);
        });
      }
      loops_.multiply(windows.data, windows.stride, place.rows * place.columns, filter, depth_,
                      sums);
      AffineTerms own = terms;
      own.scale = InRows{terms.scale}.From(0, place.first_channel).data;
      own.bias = InRows{terms.bias}.From(0, place.first_channel).data;
      for (int64_t output = 0; output < place.rows * place.columns; ++output) {
        const int64_t at = place.offset + output / place.columns * place.row_stride +
                           output % place.columns * place.column_stride;
        own.side = InRows{terms.side}.From(0, at).data;
        Rows().affine(own, sums + output * panel, buffers.Out() + at, 1, place.channels);
      }
    }
  }

  WinogradPlan plan_;
  WinogradLoops loops_;
  EpiloguePass epilogue_;
  bool backward_;
  int64_t planes_, channels_, taps_;  // Taps are those within one plane.
  int64_t inputs_, outputs_, x_pitch_, y_pitch_, points_, panels_;
  int64_t v_stride_, v_plane_, m_plane_;  // Of the transformed inputs, and of the products.
  int64_t depth_, thread_floats_, work_at_, filter_at_;
  std::vector<float> zeros_;

  std::shared_ptr<std::byte> filter_;
};

}  // namespace

Prepared WinogradKernel(const Task& task) {
  const auto& plan = std::get<WinogradPlan>(*task.kernel.blocking);
  ScratchLayout scratch;
  WinogradConv conv(task, plan, scratch);
  if (task.Constant(1) != nullptr) RETURN_IF_ERROR(conv.PackConstantFilter(task));
  const int64_t packed_bytes = conv.packed_bytes();
  return Kernel{std::move(conv), scratch.bytes(), packed_bytes};
}

}  // namespace grapnel::cpu
