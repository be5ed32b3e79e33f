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
  EXPECT_EQ(compare("--max-latency", t4_us / 2)["cheapest"]["device"], "H100");
  EXPECT_TRUE(compare("--max-memory 1KiB")["cheapest"].is_null());
}

TEST(Compare, FindsThePricesByTheirHeader) {
  for (const char* text : {"device,memory_gb,price\nt4,16,0.35\n", "Price ($/hr),GPU\n0.35,t4\n",
                           "GPU memory;Card name;Hourly rate\n16;t4;0,35\n",
                           "name,cost_per_month,cost_per_hour,device\nsmall,250,0.35,t4\n"}) {
    const nlohmann::json run =
        Grapnel("compare", kExample, "--json --prices", PricesFile(text)).json()["runs"][0];
    EXPECT_EQ(run["device"], "t4") << text;
    EXPECT_EQ(run["cost_per_hour"], 0.35) << text;
  }
}

TEST(Cost, NamesTheFieldThatACardsFileLacks) {
  const nlohmann::json whole = nlohmann::json::parse(R"({"version": 2, "card": {
      "model": "Own", "compute_capability": 7.5, "multiprocessors": 40, "fp32_gflops": 8100,
      "int8_gflops": 0, "gigabytes_per_second": 320, "inline_ecc": false, "cache_bytes": 4194304,
      "memory_bytes": 16106127360, "watts": 0}})");
  const auto price = [](const nlohmann::json& file) {
    std::ofstream(Scratch("sheet.json")) << file;
    return Grapnel("cost", kExample, "--device", Scratch("sheet.json"));
  };
  EXPECT_EQ(price(whole).status, 0);
  for (const auto& [field, value] : whole["card"].items()) {
    if (field == "model") continue;
    nlohmann::json lacking = whole;
    lacking["card"].erase(field);
    if (value == 0 || value == false) {
      EXPECT_EQ(price(lacking).out, price(whole).out) << field;
    } else {
      EXPECT_THAT(price(lacking).err, HasSubstr("field card." + field));
    }
  }
  nlohmann::json first_version = whole;
  first_version["version"] = 1;
  first_version["card"].erase("compute_capability");
  const Outcome opened = price(first_version);
  EXPECT_EQ(opened.status, 0);
  EXPECT_THAT(opened.err, HasSubstr("without compute_capability"));
}

TEST(Compare, NamesTheFaultInAFileOfPrices) {
  for (const auto& [text, cause] :
       {std::pair("t4,1\na10,2\n", "first row"),
        {"device,cost\nt4,cheap\n", "row 2: the cost is 'cheap'"},
        {"device,cost\nt4,1\nT4,2\n", "row 3"},
        {"device,memory_gb\nt4,16\n", "no column of prices"},
        {"device,cost_per_month\nt4,250\n", "no column of prices"},
        {"device,kwh_per_hour\nt4,0.07\n", "no column of prices"},
        {"device,spot_price,price\nt4,1,2\n", "both 'spot_price' and 'price'"},
        {"region,zone,price\nt4,a,1\n", "no column of devices"},
        {"device,cost\n,1\n", "row 2 names no device"},
        {"device,cost\ntpu,1\n", "'tpu'"}})
    EXPECT_THAT(Grapnel("compare", kExample, "--prices", PricesFile(text)).err, HasSubstr(cause));
}

TEST(Cost, WarnsOfAPeakBeyondTheCardsMemory) {
  const Outcome large = Grapnel("cost", kExample, "--device p4 --json --feed image=99999x56x56x4");
  EXPECT_EQ(large.json()["fits"], false);
  EXPECT_THAT(large.err, HasSubstr("does not fit"));
  EXPECT_EQ(Grapnel("cost", kExample, "--device p4 --json").json()["fits"], true);
}

TEST(Cost, SaysWhereARuntimeOrEightBitsDoNotApply) {
  EXPECT_THAT(Grapnel("cost", kExample, "--runtime eager").err, HasSubstr("needs a card"));
  EXPECT_THAT(Grapnel("run", kExample, "--device cuda --precision int8").err,
              HasSubstr("can only be priced"));
  EXPECT_THAT(Grapnel("cost", kExample, "--precision int8").err, HasSubstr("already quantized"));
  EXPECT_THAT(Grapnel("cost", kExample, "--device a100 --precision fp8").err,
              HasSubstr("no tensor cores for fp8"));
}

}  // namespace
}  // namespace grapnel::testing
