#include "kernels/cpu/products/window_reader.h"

#include <algorithm>

namespace grapnel::cpu {

WindowReader::WindowReader(const WindowLayout& layout, int64_t pitch, ScratchLayout& work)
    : layout_(layout),
      loops_(Staging()),
      pitch_(pitch),
      starts_at_(work.Reserve(layout.block_pixels * int64_t{sizeof(int64_t)})) {
  const auto& [depth, height, width] = layout.geometry.axes;
  // Offsets have 32 bits.
  layout_.is_staged |= layout.geometry.taps() > 1 &&
                       SaturatingMul(layout.geometry.input_pixels(), pitch) > INT32_MAX;
  // The words from one tap to the next, along each axis.
  std::array<int64_t, 3> steps = {layout.plane_lines * layout.line_words(),
                                  layout.tap_step * layout.line_words(),
                                  width.dilation * layout.pixel_words};
  if (layout_.is_staged) {
    stage_at_ = work.ReserveFloats(layout.stage_words());
  } else {
    const int64_t pixel = pitch / ElementsInWord(layout.dot);
    steps = {SaturatingMul(depth.dilation, height.input * width.input * pixel),
             SaturatingMul(height.dilation, width.input * pixel),
             SaturatingMul(width.dilation, pixel)};
  }
  offsets_.reserve(layout.depth());
  for (int64_t tap = 0; tap < layout.geometry.taps(); ++tap) {
    const int64_t line = tap / width.size, first = line / height.size * steps[0] +
                                                   line % height.size * steps[1] +
                                                   tap % width.size * steps[2];
    for (int64_t word = 0, words = layout.group_words(); word < words; ++word)
      offsets_.push_back(static_cast<int32_t>(first + word));
  }
  if (layout.reach != Reach::kPicked) return;
  const auto word_of = [&](int64_t output) {
    return output / layout.group_outputs() * layout.group_words();
  };
  for (int64_t first = 0; first < layout.geometry.out_channels; first += layout.lanes) {
    LanePicks& vector = picks_.emplace_back(word_of(first));
    for (int64_t lane = 0; lane < layout.lanes; ++lane)
      vector.picks[lane] = static_cast<int32_t>(word_of(first + lane) - vector.first);
  }
}

BlockWindows WindowReader::Read(const Image& image, Span pixels, std::byte* work) const {
  const auto& [depth, height, width] = layout_.geometry.axes;
  auto* starts = reinterpret_cast<int64_t*>(work + starts_at_);
  auto* stage = reinterpret_cast<float*>(work + stage_at_);
  const int64_t pixel_words =
                    layout_.is_staged ? layout_.pixel_words : pitch_ / ElementsInWord(layout_.dot),
                line_words = layout_.line_words();
  WordRows rows(InRows{layout_.is_staged ? stage : static_cast<const float*>(image.data)});
  rows.offsets = offsets_.data();
  if (!picks_.empty()) rows.vectors = picks_.data();
  if (!layout_.is_staged && IsPointwise(layout_.geometry)) {
    rows.stride = pixel_words;
    return {rows.FromRow(pixels.begin), {0, std::ssize(offsets_)}};
  }
  rows.starts = starts;
  Span live_lines{depth.size * height.size, 0};  // Among a window's lines of taps.
  for (int64_t pixel = pixels.begin, staged_lines = 0; pixel < pixels.end;) {
    const int64_t line = pixel / width.output, plane = line / height.output,
                  y = line - plane * height.output, x = pixel - line * width.output,
                  most_lines = layout_.cuts_lines() ? 1 : height.output - y,
                  count = std::min(pixels.end - pixel, most_lines * width.output - x);
    const Stretch stretch{
        plane / depth.output,
        plane % depth.output,
        {y, y + CeilDiv(x + count, width.output)},
        most_lines == 1 || x + count <= width.output ? Span{x, x + count} : Span{0, width.output}};
    // Where the window of column 0 would start on the stretch's first line, and on each after it.
    int64_t start = staged_lines * line_words - stretch.columns.begin * width.stride * pixel_words,
            line_step = layout_.line_step * line_words;
    if (layout_.is_staged) {
      StageStretch(image, stretch, stage + staged_lines * line_words);
      staged_lines += LinesOf(stretch);
    } else {
      const int64_t input_plane = stretch.image * depth.input + depth.Source(stretch.plane, 0);
      start = ((input_plane * height.input + height.Source(y, 0)) * width.input - width.before) *
              pixel_words;
      line_step = std::min(height.stride, height.input) * width.input * pixel_words;
    }
    for (int64_t left = count, column = x; left > 0; column = 0, start += line_step) {
      const int64_t step = std::min(width.stride, layout_.line_pixels) * pixel_words,
                    in_line = std::min(left, width.output - column);
      int64_t next = start + column * width.stride * pixel_words;
      for (const int64_t* end = starts + in_line; starts < end; next += step) *starts++ = next;
      left -= in_line;
    }
    live_lines = {std::min(live_lines.begin, depth.FirstTap(stretch.plane) * height.size +
                                                 height.FirstTap(stretch.lines.end - 1)),
                  std::max(live_lines.end,
                           (depth.LastTap(stretch.plane) - 1) * height.size + height.LastTap(y))};
    pixel += count;
  }
  if (live_lines.size() <= 0) live_lines = {0, 1};
  const int64_t line_depth = width.size * layout_.group_words();
  return {rows, {live_lines.begin * line_depth, live_lines.end * line_depth}};
}

int64_t WindowReader::LinesOf(const Stretch& stretch) const {
  return (stretch.lines.size() - 1) * layout_.line_step +
         (layout_.geometry.axes[1].size - 1) * layout_.tap_step + 1;
}

void WindowReader::StageStretch(const Image& image, const Stretch& stretch, float* stage) const {
  const auto& [depth, height, width] = layout_.geometry.axes;
  const bool shares_lines =
      layout_.line_step == height.stride && layout_.tap_step == height.dilation;
  const Span columns{width.Source(stretch.columns.begin, 0),
                     width.Source(stretch.columns.end - 1, width.size - 1) + 1};
  const int64_t lines = LinesOf(stretch), line_words = layout_.line_words();
  for (int64_t tap = 0; tap < depth.size; ++tap) {
    const int64_t z = depth.Source(stretch.plane, tap);
    for (int64_t i = 0; i < lines; ++i) {
      const int64_t y = shares_lines
                            ? height.Source(stretch.lines.begin, 0) + i
                            : height.Source(stretch.lines.begin + i / height.size, i % height.size);
      const bool is_inside = z >= 0 && z < depth.input && y >= 0 && y < height.input;
      StageLine(image, is_inside ? (stretch.image * depth.input + z) * height.input + y : -1,
                columns, stage + (tap * layout_.plane_lines + i) * line_words);
    }
  }
}

// An `input_line` of -1 is all padding.
void WindowReader::StageLine(const Image& image, int64_t input_line, Span columns,
                             float* to) const {
  const int64_t width = layout_.geometry.axes[2].input;
  Span inside{std::max<int64_t>(columns.begin, 0), std::min(columns.end, width)};
  if (input_line < 0 || inside.size() <= 0) inside = {columns.end, columns.end};
  const OutRows line{to, layout_.pixel_words}, middle = line.From(inside.begin - columns.begin);
  if (inside.size() > 0) Convert(image, input_line * width + inside.begin, inside.size(), middle);
  // This comes last, since converting may run over into it.
  const float padding = PaddingWord(image.zero, image.is_signed, layout_.dot);
  FillWords(to, middle.data, padding);
  FillWords(middle.From(inside.size()).data, line.From(columns.size()).data, padding);
}

void WindowReader::Convert(const Image& image, int64_t first_pixel, int64_t pixels,
                           OutRows to) const {
  const auto convert = [&](int64_t first, int64_t stride, OutRows y, int64_t rows, int64_t n) {
    if (image.in_bf16) {
      loops_.copy({static_cast<const float*>(image.data) + first / 2, stride / 2}, y, rows, n / 2);
    } else if (layout_.dot == Dot::kFloats || layout_.dot == Dot::kBf16Pairs) {
      (layout_.dot == Dot::kFloats ? loops_.copy : loops_.narrow)(
          {static_cast<const float*>(image.data) + first, stride}, y, rows, n);
    } else {
      loops_.from_bytes({static_cast<const uint8_t*>(image.data) + first, stride}, image.is_signed,
                        layout_.dot, y, rows, n);
    }
  };
  const int64_t groups = layout_.geometry.groups, inputs = layout_.group_inputs();
  if (groups == 1 || inputs % ElementsInWord(layout_.dot) == 0)
    return convert(first_pixel * pitch_, pitch_, to, pixels, groups * inputs);
  // Each group starts a word of its own.
  for (int64_t i = 0; i < pixels; ++i)
    convert((first_pixel + i) * pitch_, inputs, {to.From(i).data, layout_.group_words()}, groups,
            inputs);
}

}  // namespace grapnel::cpu
