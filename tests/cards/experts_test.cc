#include <algorithm>
#include <numeric>
#include <random>

#include "absl/strings/str_format.h"
#include "costs/fitting/timing_table.h"
#include "costs/gpu/expert_load.h"
#include "tests/cards/priced.h"

namespace grapnel::testing {
namespace {

// The mean load of the card that has most work, when each token picks its experts at random.
ExpertLoad SimulatedLoad(int tokens, int top_k, int experts, int cards) {
  constexpr int kBatches = 60;
  std::mt19937 random(tokens);
  std::vector<int> ids(experts);
  std::iota(ids.begin(), ids.end(), 0);
  ExpertLoad mean;
  for (int batch = 0; batch < kBatches; ++batch) {
    std::vector<std::vector<double>> counts(cards, std::vector<double>(experts / cards));
    for (int pick = 0; pick < tokens * top_k; ++pick) {
      const int place = pick % top_k;
      std::swap(ids[place], ids[place + random() % (experts - place)]);
      ++counts[ids[place] % cards][ids[place] / cards];
    }
    ExpertLoad most;
    for (const std::vector<double>& own : counts) {
      const ExpertLoad load = ExpertLoad::OfCounts(own);
      most = {std::max(most.rows, load.rows), std::max(most.active, load.active)};
    }
    mean.rows += most.rows / kBatches, mean.active += most.active / kBatches;
  }
  return mean;
}

TEST(ExpertLoad, FollowsASimulatedRouter) {
  for (const int tokens : {1, 4, 16, 128}) {
    for (const int cards : {1, 8}) {
      const ExpertLoad simulated = SimulatedLoad(tokens, 8, 128, cards),
                       expected =
                           ExpertLoad::Of({tokens * 1.0, 8, 128, 128.0 / cards, /*skew=*/1e-9});
      EXPECT_NEAR(expected.rows / simulated.rows, 1, 0.15) << tokens << " on " << cards;
      EXPECT_NEAR(expected.active / simulated.active, 1, 0.15) << tokens << " on " << cards;
    }
  }
}

double ExpertsUs(int tokens, int held, const Device& device) {
  return PriceText(absl::StrFormat(
                       "wg = f32[%d,1536,4096]; wu = f32[%d,1536,4096]; wd = f32[%d,4096,1536];"
                       "experts{total=128}(f32[%d,4096], i32[%d,8], f32[%d,8], wg, wu, wd)",
                       held, held, held, tokens, tokens, tokens),
                   device)
      .time_us;
}

TEST(Experts, ReadOnlyTheWeightsThatTokensPick) {
  const Device device = CardIn("h100", Runtime::kServer);
  const double reading_one_us = 3 * 1536 * 4096 * 2 / 3350e3;
  EXPECT_NEAR(ExpertsUs(1, 128, device) / (8 * reading_one_us), 1.4, 0.3);
  EXPECT_NEAR(ExpertsUs(256, 128, device) / (128 * reading_one_us), 1.2, 0.2);
  EXPECT_NEAR(ExpertsUs(256, 128, CardIn("h100", Runtime::kServer, Precision::kFp8)) /
                  ExpertsUs(256, 128, device),
              0.55, 0.1);
}

TEST(Experts, SkewSparesWeightsInSmallBatchesAndOverloadsACardInLargeOnes) {
  Device skewed = CardIn("h100", Runtime::kServer), balanced = skewed;
  balanced.routing_skew = 0;
  EXPECT_LT(ExpertsUs(16, 128, skewed), 0.7 * ExpertsUs(16, 128, balanced));
  EXPECT_GT(ExpertsUs(16384, 16, skewed), 1.2 * ExpertsUs(16384, 16, balanced));
}

TEST(Experts, ARowOfTimingsMayListEachOnesTokens) {
  const auto read = [](std::string_view counts) {
    return ParseTimings(
        absl::StrCat("op,tokens,hidden,expert_ffn,experts,top_k,moe_ep,expert_tokens\n"
                     "experts,200,64,64,8,2,2,",
                     counts),
        false);
  };
  const ExpertLoad load = read("0 129 3 0").value()[0].setting.load.value();
  EXPECT_THAT((std::array{load.rows, load.active, load.tiles}), ElementsAre(132, 2, 3));
  EXPECT_THAT(read("1 2 3").status().message(), HasSubstr("3 numbers for 4 experts"));
  EXPECT_THAT(read("1 2 3 201").status().message(), HasSubstr("from 0 to 200"));
}

}  // namespace
}  // namespace grapnel::testing
