#include "tests/library/support.h"

namespace grapnel::testing {
namespace {

Model DecoderToSize() {
  return Must(Model::Load("tests/cli/small_decoder/config.json", {.price_only = true}));
}

TEST(Sizes, EachEstimatorGivesTheTotalsOfItsOwnReport) {
  const Model decoder = Must(DecoderToSize().WithDims({{"sequence", 1}, {"batch", 99}}));
  for (const char* device : {"h100", "t4", "h100"}) {
    const Estimator estimator = Must(Estimator::Create({.device = device}));
    for (const int64_t past : {100, 170, 333}) {
      const Model sized = Must(decoder.WithDims({{"batch", 3}, {"past", past}}));
      std::string report;
      const Cost quick = Must(estimator.Price(sized)),
                 full = Must(estimator.Price(sized, {}, &report));
      EXPECT_NEAR(quick.time_us / full.time_us, 1, 0.01) << device << " " << past;
      EXPECT_NEAR(static_cast<double>(quick.peak_bytes) / full.peak_bytes, 1, 0.01);
      EXPECT_EQ(quick.macs, full.macs);
    }
  }
}

TEST(Sizes, AreStillCheckedOnceTheModelHasBeenPriced) {
  const Model decoder = DecoderToSize();
  const Estimator card = Must(Estimator::Create({.device = "h100"}));
  const Model sized = Must(decoder.WithDims({{"batch", 2}, {"sequence", 8}}));
  Must(card.Price(sized));
  EXPECT_THAT(sized.WithDims({{"bach", 2}}).status().message(), HasSubstr("no input has a size"));
  EXPECT_THAT(sized.WithDims({{"batch", -1}}).status().message(), HasSubstr("cannot be -1"));
  EXPECT_THAT(card.Price(sized, {{"input_ids", GRAPNEL_I64, {2, 9}}}).status().message(),
              HasSubstr("is given as 8"));
  // A model that is made from it keeps its sizes.
  EXPECT_EQ(Must(card.Price(Must(sized.WithTrips(1)))).macs, Must(card.Price(sized)).macs);
}

}  // namespace
}  // namespace grapnel::testing
