#ifndef GRAPNEL_TESTS_SUPPORT_RANDOM_GRAPHS_H_
#define GRAPNEL_TESTS_SUPPORT_RANDOM_GRAPHS_H_

#include <string>

#include "tests/support/harness.h"

// Seeded graphs as text, on which every backend is compared with the reference kernels.

namespace grapnel::testing {

std::string List(const Ints& values);

// Any convolution geometry.
struct RandomConv {
  explicit RandomConv(Draw& draw);
  // Has the inputs x, w and dy, and the outputs y, dx and dw.
  std::string WithBackprops(Draw& draw) const;
  std::string WithEpilogue(Draw& draw) const;

  Ints x, w, y;
  int64_t channels = 0;
  std::string window;
};

// The attributes and the operands of an epilogue.
std::pair<std::string, std::string> RandomEpilogue(Draw& draw, const Ints& output,
                                                   int64_t channels);
std::string RandomMatMul(Draw& draw);
std::string RandomMorphology(Draw& draw);
std::string RandomPooling(Draw& draw);
std::string RandomBatchNorm(Draw& draw);

// An input of 6 rows and 8 channels, which may hold sentinels, a flat row, or mixed scales.
std::string RandomAwkwardValues(Draw& draw);
// A product of such values, and steps after it whose order matters: masks, residuals, constants
// that cancel, and norms.
std::string RandomSums(Draw& draw);

// The same numbers in each layout, so that each can be checked against channels last.
std::string FusedInLayout(std::string_view type, std::string_view layout, std::string_view filter,
                          std::string_view attributes);

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_SUPPORT_RANDOM_GRAPHS_H_
