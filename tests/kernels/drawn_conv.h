#ifndef GRAPNEL_TESTS_KERNELS_DRAWN_CONV_H_
#define GRAPNEL_TESTS_KERNELS_DRAWN_CONV_H_

#include "absl/strings/str_format.h"
#include "tests/support/random_graphs.h"

namespace grapnel::testing {

// The sizes and the window's attributes of a convolution of any rank and grouping.
struct DrawnConv {
  Ints image, filter, output;
  std::string window;

  static DrawnConv Any(Draw& draw) {
    const int64_t rank = draw.Between(1, 3), groups = draw.Pick({1, 1, 2, 5, 12}),
                  inputs = draw.Pick({1, 2, 3, 4, 8, groups > 2 ? 6 : 19}),
                  outputs = draw.Chance(50) ? inputs : draw.Pick({1, 2, 8, groups > 2 ? 17 : 70});
    DrawnConv conv{{draw.Between(1, 3)}};
    conv.output = conv.image;
    Ints strides, dilations, pads;
    const bool is_padded = draw.Chance(70);
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t size = draw.Between(1, 3), stride = draw.Pick({1, 1, 2, 3}),
                    dilation = draw.Pick({1, 1, 2, 5}), span = (size - 1) * dilation + 1,
                    before = is_padded ? draw.Between(0, span) : 0,
                    after = is_padded ? draw.Between(0, span) : 0,
                    // A line may be longer than a block of pixels.
          spare = draw.Between(0, rank == 1   ? 300
                                  : rank == 2 ? 9
                                              : 3),
                    input = std::max<int64_t>(span - before - after, 1) + spare;
      conv.image.push_back(input), conv.filter.push_back(size);
      conv.output.push_back((input + before + after - span) / stride + 1);
      strides.push_back(stride), dilations.push_back(dilation);
      pads.insert(pads.end(), {before, after});
    }
    conv.image.push_back(groups * inputs), conv.output.push_back(groups * outputs);
    conv.filter.insert(conv.filter.end(), {inputs, groups * outputs});
    conv.window = absl::StrFormat("padding=explicit pads=%s strides=%s dilations=%s", List(pads),
                                  List(strides), List(dilations));
    return conv;
  }
};

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_KERNELS_DRAWN_CONV_H_
