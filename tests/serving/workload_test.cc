#include "serving/schedule/workload.h"

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace grapnel::serving {
namespace {

using ::testing::HasSubstr;

std::string LengthsIn(std::string_view text) {
  const auto lengths = ParseLengths(text);
  std::string listed(lengths.status().message());
  for (const auto [input, output] : lengths.value_or(std::vector<Lengths>()))
    absl::StrAppend(&listed, input, ">", output, " ");
  return listed;
}

TEST(Lengths, AreFoundByTheirHeaders) {
  EXPECT_EQ(LengthsIn("output_tokens,input_tokens\n2,1\n4,3\n"), "1>2 3>4 ");
  EXPECT_EQ(LengthsIn("TIMESTAMP,ContextTokens,GeneratedTokens\n0:01,512.0,7\n"), "512>7 ");
  EXPECT_EQ(LengthsIn("num_prefill_tokens,num_decode_tokens\n5,0\n6,7\n"), "6>7 ");
  EXPECT_EQ(LengthsIn("prompt,prompt_tokens,completion_tokens\n\"a, b\",3,4\n"), "3>4 ");
  EXPECT_EQ(LengthsIn("\xEF\xBB\xBFISL;OSL\r\n1; 2\r\n\r\n"), "1>2 ");
}

TEST(Lengths, ABadFileNamesTheCause) {
  EXPECT_THAT(LengthsIn("10,20\n30,40\n"), HasSubstr("has no column for input_tokens"));
  EXPECT_THAT(LengthsIn("isl,osl\n1,2\n1.5,2\n"), HasSubstr("row 3: 'isl' is '1.5'"));
  EXPECT_THAT(LengthsIn("isl,osl\n16.000,2\n"), HasSubstr("row 2: 'isl' is '16.000'"));
  EXPECT_THAT(LengthsIn("isl,osl\n1,2\n3,4\n5,6\n9,12\n"), HasSubstr("row 5 is the total"));
  EXPECT_THAT(LengthsIn("isl,osl\n1,nan\n"), HasSubstr("row 2: 'osl' is 'nan'"));
  EXPECT_THAT(LengthsIn("input_len,prompt_len,osl\n1,2,3\n"), HasSubstr("remove or rename one"));
  EXPECT_THAT(LengthsIn("isl,osl\n5,0\n"), HasSubstr("no request"));
}

TEST(Workload, ASampleKeepsTheMeansAndTheLongest) {
  Workload all{.rate = 1};
  for (int64_t i = 0; i < 10000; ++i) all.lengths.push_back({1 + i * 37 % 1000, 1 + i * 11 % 301});
  all.lengths[17] = {5000, 5};
  const Workload sampled = all.Sampled();
  EXPECT_EQ(sampled.lengths.size(), Workload::kMostSampled);
  EXPECT_EQ(sampled.longest_tokens(), 5005);
  EXPECT_NEAR(sampled.mean_input_tokens(), all.mean_input_tokens(), 5);
  EXPECT_NEAR(sampled.mean_output_tokens(), all.mean_output_tokens(), 3);
}

TEST(Workload, NeedsExactlyOneLoad) {
  EXPECT_TRUE((Workload{.lengths = {{1, 1}}, .batch = 1}.Validate().ok()));
  for (const Workload& bad : {Workload{.lengths = {{1, 1}}},
                              {.lengths = {{1, 1}}, .batch = 1, .rate = 1},
                              {.lengths = {{1, 1}}, .rate = NAN},
                              {.lengths = {{1, 1}}, .concurrency = Workload::kMaxRequests + 1},
                              {.lengths = {{0, 1}}, .batch = 1}})
    EXPECT_FALSE(bad.Validate().ok());
}

}  // namespace
}  // namespace grapnel::serving
