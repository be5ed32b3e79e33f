#ifndef GRAPNEL_PLAN_CONVOLUTION_WINDOW_LAYOUT_H_
#define GRAPNEL_PLAN_CONVOLUTION_WINDOW_LAYOUT_H_

#include <array>
#include <string>
#include <vector>

#include "graph/addressing/geometry.h"

// A convolution of any rank and grouping as a product: each output pixel's window is a row, times
// the filter. No window is copied. Word k of pixel p's window lies at
//
//   start[p] + offset[k]
//
// in the image itself, if that needs no padding or conversion. Otherwise each thread first *stages*
// the input lines under a block of pixels: it copies them once, padded and converted.

namespace grapnel {

// What one multiply-add takes from a 32-bit word of each operand. Without VNNI, the product
// of bytes first adds them in pairs, in 16 bits. So it is exact only for *modest* weights: two
// neighbours whose products with any bytes add up to no more than 16 bits hold.
enum class Dot { kFloats, kBf16Pairs, kInt16Pairs, kByteQuads, kModestQuads };
constexpr bool AreModest(int a, int b) { return a + b <= 128 && a + b >= -128; }
constexpr int64_t ElementsInWord(Dot dot) {
  return dot == Dot::kFloats ? 1 : dot == Dot::kBf16Pairs || dot == Dot::kInt16Pairs ? 2 : 4;
}

// Which word of a row each lane of a sum reads, at one step of the depth. A group with few outputs
// would leave most of a vector idle, so there a vector spans several groups.
enum class Reach {
  kBroadcast,  // All read one word.
  kOwn,        // Each reads the word of its own channel, as in a depthwise convolution.
  kPicked,     // Each picks the word of its own group, from a vector of neighbouring words.
};

// Whether each output pixel reads the input pixel at its own position, and no other.
bool IsPointwise(const Geometry& geometry);

// Neighbouring output channels of one group, whose weights are stored together: a row of `stride`
// words for each word of the depth.
struct Panel {
  int64_t first_channel, channels;
  int64_t stride;      // The channels, rounded up to whole vectors.
  int64_t first_lane;  // The sum of the strides of the panels before it.
  int64_t first_word;  // Where its inputs start within a pixel.

  int64_t end_channel() const { return first_channel + channels; }
};

struct WindowLayout {
  // The rows that a tile usually sums at once. Blocks of pixels are cut at multiples of it.
  static constexpr int64_t kRowsAtOnce = 6;

  // Without the taps that only ever meet padding. The pixels of a pointwise one are a single line.
  Geometry geometry;
  std::array<int64_t, 3> first_taps{}, filter_taps{};  // Where its taps lie among the filter's.
  Dot dot = Dot::kFloats;
  int64_t lanes = 1;

  Reach reach = Reach::kBroadcast;
  bool is_staged = false;
  int64_t block_pixels = 1;

  // The stage has a plane for each tap along the first axis, and each plane so many lines.
  int64_t pixel_words = 0, line_pixels = 0, plane_lines = 0;
  // Tap i of a block's output line j reads staged line j * line_step + i * tap_step. Where windows
  // overlap, they share their lines.
  int64_t line_step = 0, tap_step = 0;

  // `converts` says that the image's elements are not those that the dot step takes. A thread
  // reads the weights of one in `slices` of the output channels.
  static WindowLayout Of(const Geometry& geometry, Dot dot, int64_t lanes, bool converts,
                         int64_t slices);
  // False if a huge stride, dilation or padding would make the stage huge too.
  static bool Fits(const Geometry& geometry);

  int64_t pixels() const { return geometry.batch * geometry.output_pixels(); }
  int64_t group_inputs() const { return geometry.in_channels / geometry.groups; }
  int64_t group_outputs() const { return geometry.out_channels / geometry.groups; }
  int64_t group_words() const { return CeilDiv(group_inputs(), ElementsInWord(dot)); }
  int64_t depth() const { return geometry.taps() * group_words(); }  // In words.
  // The output channels, with the lanes that pad each panel.
  int64_t padded_outputs() const;
  bool is_lanewise() const { return reach != Reach::kBroadcast; }
  // A line longer than a block is staged only under that block's pixels.
  bool cuts_lines() const { return geometry.axes[2].output > block_pixels; }
  // Each line is followed by spare words, into which whole vectors may run over.
  int64_t line_words() const;
  int64_t stage_words() const;

  // The filter has a row of output channels for each tap and input channel of a group. This is the
  // row for one element of a word, or -1 past the group's last channel.
  int64_t FilterRow(int64_t word, int64_t element) const;
  // The output channels are cut into equal shares, each of which starts a panel of its own.
  std::vector<Panel> Panels(int64_t shares) const;
  // Layouts with the same form, and the same shares, pack a filter alike.
  std::string form() const;
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_CONVOLUTION_WINDOW_LAYOUT_H_
