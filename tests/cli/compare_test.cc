#include "tests/cli/command.h"

namespace grapnel::testing {
namespace {

std::string PricesFile(std::string_view text) {
  std::ofstream(Scratch("prices.csv")) << text;
  return Scratch("prices.csv");
}

TEST(Compare, AgreesWithCostAndLeavesOutWhatACardLacks) {
  const nlohmann::json runs =
      Grapnel("compare", kExample, "--device T4,a10 --precision fp16,bf16 --batches 1,32",
              "--runtime eager --json")
          .json()["runs"];
  ASSERT_EQ(runs.size(), 6);
  const nlohmann::json cost =
      Grapnel("cost", kExample, "--device a10 --precision bf16 --runtime eager",
              "--feed image=32x56x56x4 --json")
          .json();
  EXPECT_EQ(cost["runtime"], "eager");
  EXPECT_EQ(cost["precision"], "bf16");
  for (const char* key : {"time_us", "peak_bytes", "fits", "precision"})
    EXPECT_EQ(runs[5][key], cost[key]) << key;
}

TEST(Compare, NamesTheCheapestThatMeetsTheBudget) {
  const std::string prices = PricesFile("Card,Dollars\nt4,0.01\nH100,9\n");
  const auto compare = [&](const auto&... budget) {
    return Grapnel("compare", kExample, "--batches 256 --precision fp16 --json --prices", prices,
                   budget...)
        .json();
  };
  const nlohmann::json free = compare();
  EXPECT_EQ(free["cheapest"]["device"], "t4");
  const double t4_us = free["cheapest"]["time_us"];
  EXPECT_NEAR(free["cheapest"]["cost_per_million"], 0.01 / 3600 * t4_us / 256, 1e-12);
  EXPECT_EQ(compare("--max-latency-us", t4_us / 2)["cheapest"]["device"], "H100");
  EXPECT_TRUE(compare("--max-memory 1KiB")["cheapest"].is_null());
}

TEST(Compare, NamesTheFaultInAFileOfPrices) {
  for (const auto& [text, cause] : {std::pair("t4,1\na10,2\n", "first row"),
                                    {"device,cost\nt4,cheap\n", "row 2: the cost is 'cheap'"},
                                    {"device,cost\nt4,1\nT4,2\n", "row 3"},
                                    {"device,cost\ntpu,1\n", "'tpu'"}})
    EXPECT_THAT(Grapnel("compare", kExample, "--prices", PricesFile(text)).err, HasSubstr(cause));
}

TEST(Cost, WarnsOfAPeakBeyondTheCardsMemory) {
  const Outcome large = Grapnel("cost", kExample, "--device p4 --json --feed image=99999x56x56x4");
  EXPECT_EQ(large.json()["fits"], false);
  EXPECT_THAT(large.err, HasSubstr("does not fit"));
  EXPECT_EQ(Grapnel("cost", kExample, "--device p4 --json").json()["fits"], true);
}

TEST(Cost, TakesARuntimeAndEightBitsOnlyForACardThatIsPriced) {
  EXPECT_THAT(Grapnel("cost", kExample, "--runtime eager").err, HasSubstr("needs a card"));
  EXPECT_THAT(Grapnel("run", kExample, "--device cuda --precision int8").err,
              HasSubstr("can only be priced"));
  EXPECT_THAT(Grapnel("cost", kExample, "--device a100 --precision fp8").err,
              HasSubstr("no tensor cores for fp8"));
}

}  // namespace
}  // namespace grapnel::testing
