#include "costs/profiles/profile.h"

#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "costs/devices/cards.h"
#include "costs/fitting/card_fitting.h"
#include "costs/fitting/timing_table.h"
#include "costs/profiles/built_in_profiles.h"
#include "tests/support/harness.h"
#include "workflows/devices.h"

namespace grapnel::testing {
namespace {

Device Open(const std::string& name, const SessionOptions& options = {}) {
  Notes notes;
  return OpenDevice({name}, options, notes).value();
}

Cost PriceRow(const Device& device, const std::string& csv) {
  return Estimator(device, Estimator::kLeaveUnpriced)
      .Price(ParseTimings(csv, false).value()[0].query());
}

std::string MatMulRow(int64_t m, int64_t n, int64_t k, std::string_view precision = "fp32") {
  return absl::StrFormat("op,precision,m,n,k\nmatmul,%s,%d,%d,%d\n", precision, m, n, k);
}

std::string ConvRow(std::string_view op, int batch, int taps) {
  return absl::StrFormat(
      "op,n,c,h,w,k,r,s,pad_h,pad_w,stride_h,stride_w\n%s,%d,256,28,28,256,%d,%d,1,1,1,1", op,
      batch, taps, taps);
}

// A made-up card that is half as fast as its data sheet, and slower still on odd inner sizes.
TEST(Fitting, LearnsRatesAndQuirksAndExtrapolates) {
  Device device = DeviceOf(*FindCard("V100"), Precision::kFp32);
  device.profile = std::make_shared<Profile>(*device.card);
  const Device sheet = device;
  const auto truth = [&](int64_t m, int64_t n, int64_t k) {
    return PriceRow(sheet, MatMulRow(m, n, k)).time_us * (k % 2 == 1 ? 3 : 2);
  };
  Draw draw(1);
  std::vector<Sample> samples(300);
  for (size_t i = 0; i < samples.size(); ++i) {
    const int64_t m = draw.Between(1, 2000), n = draw.Between(1, 2000), k = draw.Between(1, 2000);
    const TimingRow row = ParseTimings(MatMulRow(m, n, k), false).value()[0];
    samples[i].demand = GpuDemand(row.query(), CountWork(row.op, Operands(row.in), row.out), sheet);
    samples[i].measured_us = truth(m, n, k) * (i % 50 == 0 ? 9 : 1);  // A few are disturbed.
    samples[i].group = i;
  }
  const Profile fitted{
      .hardware = *device.card,
      .fits = {{ByClass(samples).begin()->first, FitAndJudge(ByClass(samples).begin()->second)}}};
  device.profile = std::make_shared<Profile>(ParseProfile(PrintProfile(fitted).value()).value());
  for (const auto& [size, basis] : {std::pair(1000, Basis::kCalibrated),
                                    {1001, Basis::kCalibrated},
                                    {9000, Basis::kExtrapolated}}) {
    const Cost cost = PriceRow(device, MatMulRow(size, size, size));
    EXPECT_NEAR(cost.time_us / truth(size, size, size), 1, 0.12) << size;
    EXPECT_EQ(cost.basis, basis) << size;
    EXPECT_THAT(truth(size, size, size),
                ::testing::AllOf(::testing::Gt(cost.low_us), ::testing::Lt(cost.high_us)));
  }
}

// A made-up benchmark that adds 50 us to every row of a card that is as the shared fit has it.
TEST(Fitting, LeavesOutTheOverheadOfASourceThatIsNamed) {
  Device sheet = DeviceOf(*FindCard("A30"), Precision::kFp32);
  sheet.profile = std::make_shared<Profile>(*sheet.card);
  Draw draw(1);
  std::vector<TimingRow> rows(200);
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::string text =
        MatMulRow(1 << draw.Between(4, 12), 1 << draw.Between(4, 12), draw.Between(16, 999));
    rows[i] = ParseTimings(text, false).value()[0];
    rows[i].time_us = PriceRow(sheet, text).time_us + 50;
  }
  const auto small_price = [&] {
    Device fitted = sheet;
    fitted.profile = std::make_shared<Profile>(Profile{
        .hardware = *sheet.card, .fits = FitCard(SamplesOn(*sheet.card, rows), SharedFits())});
    return PriceRow(fitted, MatMulRow(128, 128, 256));
  };
  const double kernel_us = PriceRow(sheet, MatMulRow(128, 128, 256)).time_us;
  EXPECT_NEAR(small_price().time_us, kernel_us + 50, 10);
  for (TimingRow& row : rows) row.source = "slow harness";
  const Cost separated = small_price();
  EXPECT_LT(separated.time_us, 15);
  EXPECT_NEAR(separated.time_us + separated.harness_us, kernel_us + 50, 5);
}

TEST(Cards, AreFoundByTheNamesThatDriversGive) {
  for (const auto& [name, model] : {std::pair("NVIDIA A100 80GB PCIe", "A100"),
                                    {"NVIDIA L40S", "L40S"},
                                    {"NVIDIA L4", "L4"},
                                    {"TitanX_Pascal", "Titan X Pascal"},
                                    {"NVIDIA A100-SXM4-80GB", "A100 SXM"},
                                    {"A10 24GB", "A10"},
                                    {"NVIDIA GeForce RTX 4090", "RTX 4090"},
                                    {"Tesla V100-PCIE-32GB", "V100 PCIe"}})
    EXPECT_EQ(FindCard(name)->model, model);
  EXPECT_EQ(FindCard("NVIDIA L40"), nullptr);
}

TEST(BuiltInProfiles, AreCreditedAndSayWhatTheyExtrapolate) {
  for (const auto& [name, card] : KnownCards())
    EXPECT_THAT(Open(name).profile->credit, Not(::testing::IsEmpty())) << name;
  EXPECT_EQ(PriceRow(Open("h100"), MatMulRow(512, 4096, 4096, "bf16")).basis, Basis::kCalibrated);
  EXPECT_EQ(PriceRow(Open("h100"), MatMulRow(512, 4096, 4096, "fp16")).basis, Basis::kExtrapolated);
  EXPECT_EQ(PriceRow(Open("h100"), ConvRow("conv_fwd", 8, 3)).basis, Basis::kExtrapolated);
  EXPECT_EQ(PriceRow(Open("a100"), ConvRow("conv_fwd", 8, 3)).basis, Basis::kCalibrated);
  EXPECT_EQ(PriceRow(Open("a100"), ConvRow("conv_fwd", 8, 1)).basis, Basis::kExtrapolated);
  EXPECT_EQ(PriceRow(Open("a100"), ConvRow("conv_bwd_data", 8, 3)).basis, Basis::kExtrapolated);
}

TEST(BuiltInProfiles, ModelTensorCoresWavesAndWinograd) {
  const Device h100 = Open("h100");
  EXPECT_GT(PriceRow(h100, MatMulRow(8192, 8192, 8192)).time_us,
            8 * PriceRow(h100, MatMulRow(8192, 8192, 8192, "bf16")).time_us);
  const Cost winograd = PriceRow(Open("v100"), ConvRow("conv_fwd", 16, 3));
  EXPECT_TRUE(winograd.winograd);
  EXPECT_EQ(winograd.bound, Bound::kCompute);
  EXPECT_GT(static_cast<double>(winograd.work.flops) / winograd.time_us / 1e3,
            FindCard("V100")->fp32_gflops);
  EXPECT_GT(PriceRow(Open("v100", {.winograd = false}), ConvRow("conv_fwd", 16, 3)).time_us,
            winograd.time_us);
  // 80 tiles of 128 x 128 fill a V100, so one more row starts another wave.
  Device sheet = DeviceOf(*FindCard("V100"), Precision::kFp32);
  sheet.profile = std::make_shared<Profile>(*sheet.card);
  EXPECT_GT(PriceRow(sheet, MatMulRow(1281, 1024, 4096)).time_us,
            1.2 * PriceRow(sheet, MatMulRow(1280, 1024, 4096)).time_us);
}

TEST(Estimator, GivesTheSameAnswersFromManyThreads) {
  const Graph graph =
      Parse("conv{bias activation=relu}(f32[2,30,30,64], #f32[3,3,64,64], #f32[64])");
  const Estimator estimator(Open("t4"), Estimator::kLeaveUnpriced);
  std::vector<double> times(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(times.size());
    for (double& time : times)
      threads.emplace_back([&] { time = estimator.Price(graph).value().time_us; });
  }
  EXPECT_THAT(times, ::testing::Each(estimator.Price(graph).value().time_us));
}

// These files were written by the first release with profiles. They must never be regenerated.
TEST(Profile, OpensVersion1WholeAndPricesAboutAsItDid) {
  for (const auto& [path, us] :
       {std::pair("tests/costs/card.v1.json", 320.0), {"tests/costs/cpu.v1.json", 6920.0}}) {
    const std::string text(MapFile(path).value().view);
    const Profile old = ParseProfile(text).value(),
                  rewritten = ParseProfile(PrintProfile(old).value()).value();
    // A CPU's is written in a later version now.
    if (std::holds_alternative<Card>(old.hardware)) {
      EXPECT_EQ(PrintProfile(old).value(), text);
    }
    EXPECT_EQ(old.fits.size(),
              std::vector<std::string>(absl::StrSplit(text, R"("kernels")")).size() - 1);
    Device device = Open(path);
    const double time_us = PriceRow(device, ConvRow("conv_fwd", 8, 3)).time_us;
    EXPECT_NEAR(time_us, us, us / 10) << path;
    device.profile = std::make_shared<Profile>(rewritten);
    EXPECT_FLOAT_EQ(PriceRow(device, ConvRow("conv_fwd", 8, 3)).time_us, time_us) << path;
  }
}

// A data sheet and a calibration of the second version. Neither may be regenerated.
TEST(Profile, OpensVersion2AndGivesItTheLinksOfItsCard) {
  EXPECT_EQ(Open("tests/costs/card.v2.json").card->links, KnownCards().at("h100").links);
  const std::string text(MapFile("tests/costs/fitted.v2.json").value().view);
  EXPECT_EQ(PrintProfile(ParseProfile(text).value()).value(), text);
  const std::string row = ConvRow("conv_fwd", 8, 3);
  EXPECT_NEAR(PriceRow(Open("tests/costs/fitted.v2.json"), row).time_us /
                  PriceRow(Open("v100"), row).time_us,
              1, 0.1);
}

TEST(Profile, DamageIsNamed) {
  const std::string whole(BuiltInProfiles().at("h200"));
  const auto complaint = [&](std::string_view from, std::string_view to) {
    return std::string(ParseProfile(absl::StrReplaceAll(whole, {{from, to}})).status().message());
  };
  EXPECT_THAT(complaint(R"("version":3)", R"("version":5,"later":0)"), HasSubstr("version is 5"));
  EXPECT_THAT(complaint(R"("version":3,)", ""), HasSubstr("field version"));
  EXPECT_THAT(complaint(R"("multiprocessors":)", R"("multiprocessors":-)"),
              HasSubstr("card.multiprocessors"));
  EXPECT_THAT(complaint(R"("multiprocessors":132)", R"("multiprocessors":"many")"),
              HasSubstr("multiprocessors"));
  EXPECT_THAT(complaint(R"("cards_in_node":")", R"("cards_in_node":"-)"),
              HasSubstr("card.links.cards_in_node"));
  EXPECT_THAT(complaint(R"("credit")", R"("kredit")"), HasSubstr("kredit"));
  EXPECT_THAT(complaint(R"("coefficients":[)", R"("coefficients":[1,)"),
              HasSubstr("fits[0]: field coefficients"));
  EXPECT_THAT(complaint(R"("scales":[)", R"("scales":[0,)"), HasSubstr("fits[0]: field features"));
  EXPECT_THAT(complaint(R"("matmul")", R"("magic")"), HasSubstr("field kernels"));
  for (size_t size = 0; size < whole.size(); size += 1 + size / 8)
    EXPECT_FALSE(ParseProfile(whole.substr(0, size)).ok()) << size;
}

TEST(Timings, SpreadsheetsSavingsReadTheSame) {
  const auto read = [](const std::string& text) {
    const TimingRow row = ParseTimings(text, true).value().at(0);
    return absl::StrCat(row.device, row.out[0].ToString(), row.time_us);
  };
  const std::string clean = read("device,op,m,n,k,time_us\nA B,matmul,1200,3,4,5.5");
  for (const char* text : {"\xEF\xBB\xBF"
                           "device,op,m,n,k,time_us\r\nA B,matmul,1200,3,4,5.5\r\n,,,,,\r\n\r\n",
                           "Device, OP, M, N, K, Time_us\rA B, matmul, 1.20E+03, 3.0, 4, 5.5\r",
                           "\"time_us\",\"note\",\"k\",\"n\",\"m\",\"op\",\"device\"\n\"5.5\",\"a, "
                           "\"\"b\"\" \\\",\"4\",\"3\",\"1200\",\"matmul\",\"A B\""})
    EXPECT_EQ(read(text), clean) << text;
}

TEST(Timings, OnlyAFileWithoutOpsIsAListOfForwardConvolutions) {
  const std::string columns = "n,c,h,w,k,r,s,pad_h,pad_w,stride_h,stride_w\n",
                    sizes = "1,2,8,8,2,3,3,0,0,1,1";
  EXPECT_EQ(ParseTimings(columns + sizes, false).value().at(0).op_name, "conv_fwd");
  EXPECT_FALSE(ParseTimings("op," + columns + "," + sizes, false).ok());
}

TEST(Timings, ReadAsSpreadsheetsSaveThem) {
  for (const char* text :
       {"op;m;n;k;time_us\r\nmatmul;2;3;4;1,5", "op;m;n;k;time_us\nmatmul;2;3;4;1.5",
        "op\tm\tn\tk\ttime_us\nmatmul\t2\t3\t4\t1.5"})
    EXPECT_EQ(ParseTimings(text, true).value()[0].time_us, 1.5) << text;
}

TEST(Timings, DamageNamesTheRowAndTheCause) {
  const std::string header = "op,m,n,k,time_us\nmatmul,1,1,1,1\n";
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {header + "matmul,1,x,1,1", "row 3: column n is 'x'"},
           {header + "matmul,1,1.5,1,1", "row 3: column n"},
           {header + "matmul,1,1,1,nan", "row 3: column time_us"},
           {header + "matmul,1,1,1,0", "row 3: column time_us"},
           {header + "matmul,1,1,1,5,5", "row 3 has 6 cells"},
           {header + "\"matmul,1,1,1,5", "row 3: a quote"},
           {header + "fft,1,1,1,1", "row 3: column op is 'fft'"},
           {"op,batch,q_len,heads,kv_heads,head_dim,time_us\nattention,1,1,6,4,8,1", "must divide"},
           {header + "conv_fwd,1,1,1,1", "no column named h"},
           {header + "matmul,1e9,1e9,1e9,1", "row 3: "},
           {"op,m,n,k,m,time_us\nmatmul,1,1,1,1,1", "two columns named m"},
           {header + ",2,2,2,2", "row 3: column op is empty"},
           {"Timings,,,,\n" + header, "the header must be the first row"},
           {"op m n k time_us\nmatmul 1 1 1 1", "commas"},
           {"op;m;n;k;time_us\nmatmul;1;1;1.024;1,5", "row 2: '1.024' has a point"},
           {std::string("\xFF\xFEo\0p\0", 6), "UTF-8"},
           {"op,m,n,k,time_us\n", "no rows"}})
    EXPECT_THAT(ParseTimings(text, true).status().message(), HasSubstr(cause)) << text;
}

}  // namespace
}  // namespace grapnel::testing
