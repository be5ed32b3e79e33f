#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "costs/estimator.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

class ExpertsKernel : public PerInstructionSet {};
INSTANTIATE_TEST_SUITE_P(Each, ExpertsKernel, ::testing::ValuesIn(PerInstructionSet::All()));

std::string ListedIntegers(Draw& draw, std::string_view type, const Ints& dims, int64_t least,
                           int64_t most) {
  Ints values(Product(dims));
  for (int64_t& value : values) value = draw.Between(least, most);
  return absl::StrCat(type, "[", absl::StrJoin(dims, ","), "]{", absl::StrJoin(values, ","), "}");
}

std::string DrawnMatrices(Draw& draw, const Ints& dims) {
  const std::string sizes = absl::StrCat("[", absl::StrJoin(dims, ","), "]"),
                    type = draw.Pick({"f32", "#f32", "bf16", "f16", "i8", "i4"});
  if (type.ends_with("f32")) return type + sizes;
  if (type.ends_with("16")) return absl::StrCat("cast{to=f32}(#", type, sizes, ")");
  const int64_t block = draw.Pick<int64_t>({16, 32, dims[2]});
  const std::string each =
      absl::StrCat("[", dims[0], ",", dims[1], ",", CeilDiv(dims[2], block), "]");
  return absl::StrFormat("dequantize{axis=2 block=%d}(%s, #f32%s, %s%s{0})", block,
                         ListedIntegers(draw, type, dims, -8, 7), each, type, each);
}

TEST_P(ExpertsKernel, AgreesWithTheReference) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    Draw draw(seed);
    // The first has more tokens for an expert than a block takes.
    const int64_t tokens = seed == 0 ? 150 : draw.Between(1, 9), picks = draw.Between(1, 3),
                  held = seed == 0 ? 1 : draw.Between(1, 4),
                  first = seed == 0 ? 0 : draw.Between(0, 1), total = held + 2 * first,
                  hidden = draw.Between(1, seed == 0 ? 9 : 70), width = draw.Between(1, 40);
    const bool biases = draw.Chance(50);
    std::string text =
        absl::StrFormat("experts{first=%d total=%d%s}(f32[%d,%d], ", first, total,
                        biases ? " biases sharpness=1.7 offset=1 limit=0.75" : "", tokens, hidden);
    text += ListedIntegers(draw, draw.Pick({"i32", "i64"}), {tokens, picks}, 0, total - 1);
    text += absl::StrFormat(", f32[%d,%d]", tokens, picks);
    for (const Ints& dims :
         {Ints{held, width, hidden}, {held, width, hidden}, {held, hidden, width}})
      text += ", " + DrawnMatrices(draw, dims);
    if (biases)
      text += absl::StrFormat(", #f32[%1$d,%2$d], #f32[%1$d,%2$d], #f32[%1$d,%3$d]", held, width,
                              hidden);
    Graph graph = Parse(text + ")");
    const Graph original = graph.Clone();
    ASSERT_TRUE(RunPipeline(graph, {Target::kCpu, TestDevice()}).ok());
    EXPECT_THAT(KernelsOf(graph, {}), ElementsAre("experts")) << seed;
    EXPECT_TRUE(SameResults(graph, original, 5e-5, 1 + seed % 3)) << seed;
  }
}

TEST(Experts, KeepTheirWeightsNarrow) {
  EXPECT_THAT(Optimize("w = cast{to=f32}(#bf16[3,64,64]);"
                       "experts(f32[2,64], i32[2,1]{2,0}, f32[2,1], w, w, w)")
                  .expression,
              ::testing::StartsWith("cast>experts("));
}

TEST(Experts, RefuseAnExpertThatIsNotThere) {
  const Graph graph = Parse("w = #f32[3,4,4]; experts(f32[1,4], i32[1,1]{3}, f32[1,1], w, w, w)");
  EXPECT_THAT(TryRun(graph, RandomFeeds(graph), {}).status().message(),
              HasSubstr("no expert 3 among 3"));
}

TEST(Experts, CostOnlyTheWeightsThatTheirTokensPick) {
  const auto price = [](int tokens, int experts) {
    const Graph graph = Parse(absl::StrFormat(
        "w = f32[%2$d,1024,1024]; experts(f32[%1$d,1024], i32[%1$d,2], f32[%1$d,2], w, w, w)",
        tokens, experts));
    return Estimator(VectorDevice(), Estimator::kAssume).Price(graph).value().time_us;
  };
  EXPECT_NEAR(price(1, 64) / price(1, 2), 1, 0.01);
  EXPECT_GT(price(16, 64) / price(16, 2), 3);
}

}  // namespace
}  // namespace grapnel::testing
