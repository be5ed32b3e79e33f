#include "tests/sharding/gradients.h"

#include <string>
#include <vector>

#include "tests/sharding/decoders.h"

namespace grapnel::testing {
namespace {

class FamilyGradients : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(, FamilyGradients, EachFamily(), FamilyName);

TEST_P(FamilyGradients, EqualTheModels) {
  std::mt19937 random = SeededRandom();
  const huggingface::Architecture architecture = SmallArchitecture(GetParam());
  const Graph model =
      RandomDecoder(architecture, random,
                    {.has_cache = false, .has_optional_inputs = false, .expands_latents = true});
  const SeededLoss loss{{{"input_ids", Drawn(random, DType::kI64, {2, 4}, kWords)}},
                        "logits",
                        Drawn(random, DType::kF32, {2, 4, kWords}, 1)};
  const TensorMap expected = WholeGradients(model, loss);
  ASSERT_GT(expected.size(), 20);
  const std::vector<std::string> dense = {"tp=4", "tp=2,sp,cp=2", "pp=2,vp=2,dp=2"},
                                 mixture = {"tp=4,ep=2", "tp=2,sp,cp=2,ep=2,etp=2",
                                            "pp=2,vp=2,dp=2,etp=2"};
  for (const std::string& layout : architecture.mixture ? mixture : dense)
    EXPECT_TRUE(AreClose(ShardedStep(LayoutFrom(layout), loss).Gradients(model), expected))
        << layout;
}

}  // namespace
}  // namespace grapnel::testing
