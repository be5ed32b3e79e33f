#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/sharding/decoders.h"

namespace grapnel::testing {
namespace {

std::vector<std::string> LayoutsFor(const huggingface::Architecture& architecture) {
  std::vector<std::string> layouts = {"tp=2", "tp=4", "tp=2,sp,cp=2", "pp=2,dp=2",
                                      "tp=2,sp,pp=2,vp=2"};
  if (architecture.mixture) {
    layouts.insert(layouts.end(), {"tp=4,ep=2", "dp=2,ep=2", "tp=2,dp=2,ep=4", "dp=2,etp=2",
                                   "tp=2,sp,cp=2,ep=2,etp=2"});
  }
  return layouts;
}

// The feeds of the step after one that gave these results.
TensorMap NextFeeds(const TensorMap& results, const Tensor& tokens) {
  TensorMap feeds = {{"input_ids", tokens}};
  for (const auto& [name, cache] : results) {
    if (name != "logits")
      feeds[absl::StrReplaceAll(name, {{"present", "past_key_values"}})] = cache;
  }
  return feeds;
}

class ShardedFamily : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(, ShardedFamily, EachFamily(), FamilyName);

TEST_P(ShardedFamily, EqualsTheModelThroughPrefillAndDecoding) {
  std::mt19937 random = SeededRandom();
  const huggingface::Architecture architecture = SmallArchitecture(GetParam());
  const Graph model = RandomDecoder(architecture, random);
  TensorMap expected;
  for (const int64_t tokens : {4, 1}) {
    const TensorMap feeds = NextFeeds(expected, Drawn(random, DType::kI64, {2, tokens}, kWords));
    expected = RunWhole(model, feeds);
    for (const std::string& layout : LayoutsFor(architecture)) {
      EXPECT_TRUE(AreClose(RunSharded(model, LayoutFrom(layout), feeds), expected))
          << layout << " on " << tokens << " tokens";
    }
  }
}

// Servers' prices use this form: it is sharded once, and given its sizes afterwards.
TEST_P(ShardedFamily, KeepsItsSizesOpen) {
  std::mt19937 random = SeededRandom();
  const huggingface::Architecture architecture = SmallArchitecture(GetParam());
  const TensorMap prompt = {{"input_ids", Drawn(random, DType::kI64, {4, 3}, kWords)}};
  const TensorMap feeds = NextFeeds(RunWhole(RandomDecoder(architecture, random), prompt),
                                    Drawn(random, DType::kI64, {4, 4}, kWords));
  for (const bool is_prefill : {false, true}) {
    if (is_prefill && !architecture.latents) continue;
    const Graph model = RandomDecoder(
        architecture, random,
        {.has_optional_inputs = false, .gives_last_logits = true, .expands_latents = is_prefill});
    const Sharder sharder = Sharder::Of(model).value();
    const TensorMap expected = RunWhole(model, feeds);
    for (const char* layout :
         {"tp=4,pp=2", architecture.mixture ? "tp=2,sp,cp=2,ep=4" : "tp=2,sp,cp=2"})
      EXPECT_TRUE(AreClose(RunSharded(sharder, LayoutFrom(layout), feeds), expected)) << layout;
  }
}

TEST(ShardedDecoder, TakesAMaskAndPositions) {
  std::mt19937 random = SeededRandom();
  const Graph model = RandomDecoder(SmallArchitecture("llama"), random);
  const TensorMap feeds = {
      {"input_ids", Drawn(random, DType::kI64, {2, 4}, kWords)},
      {"attention_mask", Tensor::FromInts(DType::kI64, {2, 4}, {1, 1, 1, 1, 0, 1, 1, 1})},
      {"position_ids", Drawn(random, DType::kI64, {1, 4}, 9)}};
  EXPECT_TRUE(AreClose(RunSharded(model, LayoutFrom("tp=2,cp=2,pp=2,dp=2"), feeds),
                       RunWhole(model, feeds)));
}

}  // namespace
}  // namespace grapnel::testing
