#include "plan/convolution/window_layout.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "plan/convolution/panels.h"

namespace grapnel {
namespace {

// The input elements from the first tap of one output to the last tap of so many outputs.
int64_t ExtentUnder(const Geometry::Axis& axis, int64_t outputs) {
  return SaturatingAdd(SaturatingMul(outputs - 1, axis.stride),
                       SaturatingAdd(SaturatingMul(axis.size - 1, axis.dilation), 1));
}

bool MeetsPadding(const Geometry::Axis& axis) {
  return axis.before > 0 || axis.Source(axis.output - 1, axis.size - 1) >= axis.input;
}

// A dilation of 36 on an image of 33 leaves only the middle tap.
void DropIdleTaps(WindowLayout& layout) {
  for (size_t i = 0; i < 3; ++i) {
    Geometry::Axis& axis = layout.geometry.axes[i];
    const int64_t first = axis.FirstTap(axis.output - 1), last = axis.LastTap(0);
    layout.filter_taps[i] = axis.size;
    if (first >= last) continue;
    layout.first_taps[i] = first;
    axis.size = last - first;
    axis.before -= first * axis.dilation;
  }
}

// One shuffle of one vector of words must serve all the groups that a vector of outputs spans.
bool SuitsLanes(const WindowLayout& layout) {
  const int64_t outputs = layout.group_outputs(),
                latest_start = outputs - std::gcd(outputs, layout.lanes);
  return layout.geometry.groups > 1 && 2 * outputs <= layout.lanes &&
         (latest_start + layout.lanes - 1) / outputs * layout.group_words() < layout.lanes;
}

// A block's inputs stay in the second cache while each panel of weights passes over them.
int64_t BlockPixels(const WindowLayout& layout, int64_t slices) {
  constexpr int64_t kCachedWords = 48 << 10;
  const Geometry& geometry = layout.geometry;
  // Weights that stay in cache cost nothing to read again, and small blocks write in order.
  const bool weights_stay =
      SaturatingMul(layout.depth(), geometry.out_channels) / slices <= kCachedWords;
  int64_t each = layout.pixel_words * geometry.axes[0].size;
  for (const int i : {1, 2})
    each = SaturatingMul(each, std::min(geometry.axes[i].stride, geometry.axes[i].size));
  // Staging is much of a lanewise product's work, and lines that a block shares are staged once.
  const int64_t pixels = layout.is_lanewise() ? std::clamp<int64_t>(kCachedWords / each, 48, 510)
                         : !weights_stay      ? std::clamp<int64_t>(kCachedWords / each, 54, 204)
                         : geometry.taps() > 1
                             ? std::clamp<int64_t>(kCachedWords / each, 24, 120)
                             : std::clamp<int64_t>(kCachedWords / 8 / each, 12, 48);
  return RoundUp(pixels, WindowLayout::kRowsAtOnce);
}

// A block is staged in stretches, each within one plane of the output. If lines are cut, each is
// also within one line.
void SizeStage(WindowLayout& layout) {
  const Geometry::Axis &height = layout.geometry.axes[1], &width = layout.geometry.axes[2];
  const int64_t block = layout.block_pixels,
                planes = layout.pixels() / width.output / height.output,
                lines = std::min(CeilDiv(block - 1, width.output) + 1, planes * height.output),
                stretches = layout.cuts_lines()
                                ? lines
                                : std::min(CeilDiv(lines - 1, height.output) + 1, planes),
                window = ExtentUnder(height, 1), lines_each = CeilDiv(lines, stretches);
  const bool shares_lines =
      height.stride <= window && ExtentUnder(height, lines_each) < lines_each * height.size;
  layout.line_step = shares_lines ? height.stride : height.size;
  layout.tap_step = shares_lines ? height.dilation : 1;
  layout.plane_lines =
      (lines - stretches) * layout.line_step + stretches * (shares_lines ? window : height.size);
  layout.line_pixels = ExtentUnder(width, std::min(block, width.output));
}

}  // namespace

bool IsPointwise(const Geometry& geometry) {
  return std::ranges::all_of(geometry.axes, [](const Geometry::Axis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.before == 0 && axis.output == axis.input;
  });
}

WindowLayout WindowLayout::Of(const Geometry& geometry, Dot dot, int64_t lanes, bool converts,
                              int64_t slices) {
  WindowLayout layout{.geometry = geometry, .dot = dot, .lanes = lanes};
  DropIdleTaps(layout);
  if (IsPointwise(layout.geometry)) {
    layout.geometry.axes = {{{}, {}, {layout.pixels(), layout.pixels()}}};
    layout.geometry.batch = 1;
  }
  if (SuitsLanes(layout))
    layout.reach =
        layout.group_words() * layout.group_outputs() == 1 ? Reach::kOwn : Reach::kPicked;
  layout.is_staged = converts || layout.is_lanewise() ||
                     layout.group_inputs() % ElementsInWord(dot) != 0 ||
                     std::ranges::any_of(layout.geometry.axes, MeetsPadding);
  layout.pixel_words = layout.group_words() * geometry.groups;
  layout.block_pixels = BlockPixels(layout, slices);
  // Pixels that lie an odd number of cache lines apart fall in different sets of the cache.
  constexpr int64_t kLineWords = 16;
  if (layout.pixel_words % (8 * kLineWords) == 0) layout.pixel_words += kLineWords;
  SizeStage(layout);
  return layout;
}

bool WindowLayout::Fits(const Geometry& geometry) {
  constexpr int64_t kMostWords = 1 << 25;
  return IsPointwise(geometry) && geometry.groups == 1
             ? geometry.in_channels <= kMostWords
             : Of(geometry, Dot::kFloats, 16, true, 1).stage_words() <= kMostWords;
}

int64_t WindowLayout::padded_outputs() const {
  return is_lanewise() ? RoundUp(geometry.out_channels, lanes)
                       : geometry.groups * RoundUp(group_outputs(), lanes);
}

int64_t WindowLayout::line_words() const {
  return RoundUp(SaturatingAdd(SaturatingMul(line_pixels, pixel_words), 16), 16);
}

int64_t WindowLayout::stage_words() const {
  return SaturatingMul(SaturatingMul(geometry.axes[0].size, plane_lines), line_words());
}

int64_t WindowLayout::FilterRow(int64_t word, int64_t element) const {
  const int64_t input = word % group_words() * ElementsInWord(dot) + element;
  int64_t rest = word / group_words(), tap = 0, step = 1;
  for (int i = 2; i >= 0; --i) {
    tap += (first_taps[i] + rest % geometry.axes[i].size) * step;
    rest /= geometry.axes[i].size, step *= filter_taps[i];
  }
  return input < group_inputs() ? tap * group_inputs() + input : -1;
}

std::vector<Panel> WindowLayout::Panels(int64_t shares) const {
  const int64_t groups = is_lanewise() ? 1 : geometry.groups;
  PanelLayout cuts{.columns = geometry.out_channels / groups, .lanes = lanes};
  cuts.Cut(groups == 1 ? shares : 1);
  std::vector<Panel> panels;
  for (int64_t group = 0, lane = 0; group < groups; ++group) {
    for (size_t i = 0; i < cuts.starts.size(); ++i) {
      const int64_t stride = RoundUp(cuts.Width(i), lanes);
      panels.push_back({group * cuts.columns + cuts.starts[i], cuts.Width(i), stride, lane,
                        reach == Reach::kOwn ? lane : group * group_words()});
      lane += stride;
    }
  }
  return panels;
}

std::string WindowLayout::form() const {
  std::string taps;
  for (size_t i = 0; i < 3; ++i)
    absl::StrAppend(&taps, " ", first_taps[i], "+", geometry.axes[i].size, "/", filter_taps[i]);
  return absl::StrCat("dot ", static_cast<int>(dot), " by ", lanes, taps, " ", geometry.groups, "x",
                      group_inputs(), "x", group_outputs());
}

}  // namespace grapnel
