// A no-data value or a NaN may change only the results that it is a part of.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tests/kernels/one_kernel.h"

namespace grapnel::testing {
namespace {

using Outliers = PerInstructionSet;
INSTANTIATE_TEST_SUITE_P(Targets, Outliers, ::testing::ValuesIn(PerInstructionSet::All()));

constexpr std::array<double, 5> kNoData = {-9999, 1e20, -3.4e38, INFINITY, NAN};

// Replaces each element of an image by change(row, column, channel, element).
TensorMap Changed(TensorMap feeds, const std::string& name, auto change) {
  const Ints dims = feeds.at(name).dims();
  std::vector<double> values = feeds.at(name).ToReals();
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] =
        change(i / dims[3] / dims[2] % dims[1], i / dims[3] % dims[2], i % dims[3], values[i]);
  feeds[name] = Tensor::FromReals(DType::kF32, dims, values);
  return feeds;
}

// The results that are the same for both feeds must be as accurate as ever, and the others must be
// right on their own scale.
void ExpectUnharmed(const OneKernel& kernel, const TensorMap& clean, const TensorMap& spoiled) {
  const std::vector<double> usual = kernel.Reference(clean), wanted = kernel.Reference(spoiled),
                            got = kernel.Run(spoiled);
  const auto size = [](double x) { return std::abs(x); };
  const double usual_size = size(std::ranges::max(usual, {}, size));
  double largest = 0;
  for (const double y : wanted) largest = std::max(largest, std::isfinite(y) ? size(y) : INFINITY);
  int64_t untouched = 0, wrong = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    untouched += wanted[i] == usual[i];
    if (wanted[i] == usual[i]) {
      wrong += !(size(got[i] - wanted[i]) <= 2e-5 * usual_size);
    } else if (largest < 1e30) {  // Nearer to the end of the floats, a partial sum may overflow.
      wrong += !(size(got[i] - wanted[i]) <= 2e-5 * largest);
    } else if (std::isnan(wanted[i])) {
      wrong += !std::isnan(got[i]);
    }
  }
  EXPECT_GT(untouched, got.size() / 8);
  EXPECT_EQ(wrong, 0);
}

TEST_P(Outliers, StayInTheirWindowsUnderWinograd) {
  int seed = 0;
  for (const char* taps : {"3,3", "5,5", "1,3", "3,1", "1,7", "7,1"}) {
    for (const double no_data : kNoData) {
      Draw draw(++seed);
      const int64_t side = draw.Pick({6, 17, 18, 19}) + (seed > 5 ? 8 : 0),
                    edge = draw.Between(0, 1);
      const std::string image = absl::StrFormat("1,%1$d,%1$d,21", side);
      const std::string text = absl::StrFormat(
          "x = f32[%1$s]; %2$s{padding=same bias side scale activation=%3$s}(%4$s, #f32[21], "
          "neg(f32[%1$s]), #f32[21])",
          image, seed % 2 ? "conv" : "conv_backprop_input",
          std::isfinite(no_data) ? "none" : draw.Pick({"relu", "elu"}),
          seed % 2 ? absl::StrFormat("x, %sf32[%s,21,21]", draw.Pick({"#", ""}), taps)
                   : absl::StrFormat("<%s>, #f32[%s,21,21], x", image, taps));
      SCOPED_TRACE(absl::StrCat(no_data, " in ", text));
      const OneKernel kernel(text, KernelId::kWinograd, 1 + seed % 3);
      // A margin in all channels, and one lone element.
      const auto spoil = [&](int64_t row, int64_t column, int64_t channel, double x) {
        return column <= edge || (row == side - 2 && column == side - 2 && channel == 20) ? no_data
                                                                                          : x;
      };
      ExpectUnharmed(kernel, kernel.feeds(), Changed(kernel.feeds(), "x", spoil));
    }
  }
}

TEST_P(Outliers, AreNotHiddenByZerosOrByAChannelInOtherUnits) {
  const OneKernel kernel("x = f32[1,16,16,16]; w = f32[3,3,16,32]; conv{padding=same}(x, w)",
                         KernelId::kWinograd);
  // Channel 0 is in millions, with weights to match. Some rows are zero in all channels.
  TensorMap clean =
      Changed(kernel.feeds(), "x", [](int64_t row, int64_t, int64_t channel, double x) {
        return row > 10 ? 0 : channel == 0 ? 1e6 * x : x;
      });
  clean = Changed(clean, "w",
                  [](int64_t, int64_t c, int64_t, double w) { return c == 0 ? 1e-6 * w : w; });
  ExpectUnharmed(kernel, clean,
                 Changed(clean, "x", [](int64_t, int64_t column, int64_t channel, double x) {
                   return column == 5 && channel == 7 ? -99999 : x;
                 }));
}

TEST_P(Outliers, DoNotPassThroughTapsThatAreZero) {
  const OneKernel kernel("x = f32[1,16,16,16]; w = f32[5,5,16,32]; conv{padding=same}(x, w)",
                         KernelId::kWinograd);
  const TensorMap clean =
      Changed(kernel.feeds(), "w",
              [](int64_t column, int64_t, int64_t, double w) { return column < 3 ? w : 0; });
  ExpectUnharmed(kernel, clean, Changed(clean, "x", [](int64_t, int64_t column, int64_t, double x) {
                   return column >= 10 ? -9999 : x;
                 }));
}

constexpr std::string_view kFilterGradient =
    "x = f32[2,30,30,19]; dy = f32[2,30,30,70]; conv_backprop_filter{padding=same}(x, <3,3,19,70>, "
    "dy)";

TEST_P(Outliers, LeaveAFilterGradientRightWhereTheLossIsMasked) {
  const OneKernel kernel(kFilterGradient, KernelId::kWinogradGradient, 2);
  const auto left_of = [](int64_t edge, double value) {
    return [=](int64_t, int64_t column, int64_t, double x) { return column < edge ? value : x; };
  };
  for (const double no_data : {-9999., 1e20, -3.4e38}) {
    SCOPED_TRACE(no_data);
    for (const auto& [masked, spoiled] : {std::pair("dy", "x"), {"x", "dy"}}) {
      const TensorMap clean = Changed(kernel.feeds(), masked, left_of(6, 0));
      ExpectUnharmed(kernel, clean, Changed(clean, spoiled, left_of(5, no_data)));
    }
  }
  // No output has the first column under its last column of taps.
  for (const double no_data : kNoData)
    ExpectUnharmed(kernel, kernel.feeds(), Changed(kernel.feeds(), "x", left_of(1, no_data)));
}

// Direct sums of whole numbers are exact and Winograd's are not, which tells the two apart.
TEST_P(Outliers, AreNotSeenInSparseActivationsOfAWideSpread) {
  Draw draw(0);
  const auto whole = [&](int64_t, int64_t, int64_t, double) { return draw.Between(-3, 3); };
  const auto rectified = [&](int64_t row, int64_t column, int64_t channel, double) {
    return draw.Chance(80) ? 0 : draw.Between(1, 8) << channel % 5 << (row * 7 + column * 3) % 4;
  };
  const OneKernel conv("x = f32[1,16,16,32]; w = f32[3,3,32,32]; conv{padding=same}(x, w)",
                       KernelId::kWinograd);
  TensorMap feeds = Changed(Changed(conv.feeds(), "x", rectified), "w", whole);
  const std::vector<double> got = conv.Run(feeds), exact = conv.Reference(feeds);
  for (size_t pixel = 0; pixel < got.size(); pixel += 32)
    EXPECT_FALSE(std::equal(&got[pixel], &got[pixel] + 32, &exact[pixel])) << pixel / 32;

  const OneKernel gradient(kFilterGradient, KernelId::kWinogradGradient);
  feeds = Changed(Changed(gradient.feeds(), "x", rectified), "dy", whole);
  EXPECT_NE(gradient.Run(feeds), gradient.Reference(feeds));
}

TEST_P(Outliers, ChangeOnlyTheRunThatTheyAreIn) {
  for (const KernelId id : {KernelId::kWinograd, KernelId::kOneDnn}) {
    const OneKernel kernel(
        "x = f32[1,12,12,32]; conv{padding=same bias activation=relu}(x, #f32[3,3,32,32], "
        "#f32[32])",
        id, 2);
    const std::vector<double> before = kernel.Run(kernel.feeds());
    ExpectUnharmed(kernel, kernel.feeds(),
                   Changed(kernel.feeds(), "x", [](int64_t row, int64_t column, int64_t, double x) {
                     return row == 5 && column == 6 ? NAN : x;
                   }));
    EXPECT_EQ(kernel.Run(kernel.feeds()), before);
  }
}

TEST(OneDnnActivations, KeepANan) {
  for (const char* activation : {"relu", "relu6", "leaky_relu alpha=0", "leaky_relu alpha=0.1",
                                 "elu", "sigmoid", "tanh", "swish", "hard_swish", "gelu"}) {
    for (const char* product :
         {"conv{activation=%s}(x, #f32[1,1,16,16])", "matmul{activation=%s}(x, #f32[16,16])"}) {
      const OneKernel kernel(
          absl::StrCat("x = f32[1,4,4,16]; ", absl::StrReplaceAll(product, {{"%s", activation}})),
          KernelId::kOneDnn);
      SCOPED_TRACE(activation);
      ExpectUnharmed(kernel, kernel.feeds(),
                     Changed(kernel.feeds(), "x", [](int64_t row, int64_t, int64_t, double x) {
                       return row == 1 ? NAN : x;
                     }));
    }
  }
}

}  // namespace
}  // namespace grapnel::testing
