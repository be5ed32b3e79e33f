#include "plan/memory/memory_plan.h"

#include "absl/strings/str_replace.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

bool ShareMemory(std::string_view text) {
  const Graph graph = Parse(text);
  const MemoryPlan plan = PlanMemory(graph).value();
  const MemoryPlan::Place side = plan.places.at(graph.Find("side")->output()),
                          y = plan.places.at(graph.Find("y")->output());
  EXPECT_TRUE(SameResults(graph, graph)) << text;
  return side.external == y.external && side.offset == y.offset;
}

TEST(MemoryPlan, SumsInPlaceOnlyIntoASideInputThatIsDead) {
  const std::string conv = "y = conv{side}(f32[1,4,4,8], #f32[1,1,8,8], side); y;";
  EXPECT_TRUE(ShareMemory("side = relu(f32[1,4,4,8]);" + conv));
  EXPECT_FALSE(ShareMemory("side = f32[1,4,4,8];" + conv));
  EXPECT_FALSE(ShareMemory("side = reshape(f32[128], <1,4,4,8>);" + conv));
  EXPECT_FALSE(ShareMemory("side = relu(f32[1,4,4,8]);" + conv + "side"));
  EXPECT_FALSE(ShareMemory("side = relu(f32[1,4,4,8]);" + conv + "mul(y, side)"));
  EXPECT_FALSE(ShareMemory("side = relu(f32[1,4,4,8]);" + conv +
                           "mul(reshape(y, <128>), reshape(side, <128>))"));
  EXPECT_FALSE(ShareMemory(
      "side = relu(f32[1,4,4,8]); y = conv{side padding=same}(side, #f32[3,3,8,8], side); y"));
}

TEST(MemoryPlan, AChainNeedsTwoBuffers) {
  const Graph graph =
      Parse("w = #f32[16,16]; matmul(relu(matmul(matmul(matmul(f32[4,16], w), w), w)), w)");
  const MemoryPlan plan = PlanMemory(graph).value();
  EXPECT_EQ(plan.arena_bytes, 2 * 256);
  EXPECT_EQ(plan.input_bytes, 256);
  EXPECT_EQ(plan.weight_bytes, 1024);
}

TEST(MemoryPlan, RandomGraphsGiveTheSameResultsAsWithEveryValueKept) {
  for (int seed = 0; seed < 100; ++seed) {
    Draw draw(seed);
    std::string text = "v0 = f32[4,16];", everything;
    for (int i = 1; i <= 20; ++i) {
      const std::string a = absl::StrCat("v", draw.Between(std::max(i - 4, 0), i - 1)),
                        b = absl::StrCat("v", draw.Between(0, i - 1));
      const char* step = draw.Pick({"tanh($a)", "sub($a, $b)", "identity($a)", "add_n($a, $b, $a)",
                                    "matmul{side}($a, #f32[16,16], $b)",
                                    "slice(concat($a, $b, i32[]{0}), <2,0>, <4,16>)"});
      absl::StrAppend(&text, "v", i, " = ", absl::StrReplaceAll(step, {{"$a", a}, {"$b", b}}), ";");
      absl::StrAppend(&everything, "v", i, ";");
    }
    const Graph lean = Parse(text + "v20; v17"), kept = Parse(text + everything);
    const TensorMap feeds = RandomFeeds(kept);
    const TensorMap got = TryRun(lean, feeds, {}).value(), wanted = TryRun(kept, feeds, {}).value();
    for (const auto& [name, tensor] : got)
      EXPECT_EQ(tensor.ToReals(), wanted.at(name).ToReals()) << text;
  }
}

}  // namespace
}  // namespace grapnel::testing
