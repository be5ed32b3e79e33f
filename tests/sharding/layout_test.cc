#include <string>
#include <vector>

#include "tests/sharding/comparisons.h"

namespace grapnel::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string ParseError(std::string_view text) {
  return std::string(Parallelism::Parse(text).status().message());
}

TEST(Layout, ReadsWhatItWrites) {
  for (const char* text : {"tp=1", "tp=4,pp=2,ep=8,dp=2", "tp=8,sp,cp=2,pp=4,vp=3", "etp=4,dp=4"})
    EXPECT_EQ(LayoutFrom(text).ToString(), text);
  EXPECT_EQ(LayoutFrom(" dp = 2 , sp=1, tp=2,").ToString(), "tp=2,sp,dp=2");
  EXPECT_EQ(LayoutFrom("tp=2,sp=0").ToString(), "tp=2");
}

TEST(Layout, LaysExpertsOverTheSameCards) {
  EXPECT_EQ(LayoutFrom("tp=4,pp=2,ep=8,dp=2").cards(), 16);
  EXPECT_EQ(LayoutFrom("tp=8,ep=4").expert_tp(), 2);
  EXPECT_EQ(LayoutFrom("tp=2,ep=8").dp, 4);
}

TEST(Layout, SaysWhatIsWrong) {
  EXPECT_THAT(ParseError("tp=2,xp=2"), HasSubstr("'xp' is none of"));
  EXPECT_THAT(ParseError("tp=0"), HasSubstr("tp takes a whole number"));
  EXPECT_THAT(ParseError("tp"), HasSubstr("tp takes a whole number"));
  EXPECT_THAT(ParseError("tp=2,tp=4"), HasSubstr("has tp twice"));
  EXPECT_THAT(ParseError("tp=4,sp=4"), HasSubstr("sp is 1 or 0"));
  EXPECT_THAT(ParseError("vp=2"), HasSubstr("pp is 1"));
  EXPECT_THAT(ParseError("tp=2,dp=2,ep=8"), HasSubstr("do not divide tp * cp * dp = 4"));
  EXPECT_THAT(ParseError("tp=2,dp=3,ep=3,etp=1"), HasSubstr("one must divide the other"));
  EXPECT_THAT(ParseError("tp=16777216,pp=16777216,cp=16777216,ep=16777213"),
              HasSubstr("past the limit"));
}

TEST(TensorPlacement, FindsTheRanksThatHoldCopies) {
  using enum MeshAxis;
  const Parallelism layout = LayoutFrom("tp=4,cp=2,dp=4,ep=16");
  const auto copies = [&](std::vector<RankGroup> groups) {
    return TensorPlacement{{{.groups = std::move(groups)}}}.Copies(layout);
  };
  const RankGroup context{kContext, 2, 4}, data{kData, 4, 8};
  EXPECT_THAT(TensorPlacement().Copies(layout),
              ElementsAre(RankGroup{kTensor, 4, 1}, context, data));
  EXPECT_THAT(copies({{kTensor, 2, 2}}), ElementsAre(RankGroup{kTensor, 2, 1}, context, data));
  EXPECT_THAT(copies({layout.Group(kExpert)}), ElementsAre(RankGroup{kData, 2, 16}));
}

TEST(TensorPlacement, TakesAndAssemblesStretches) {
  const Tensor whole = Tensor::FromReals(DType::kF32, {2, 3}, {0, 1, 2, 3, 4, 5});
  std::vector<PlacedTensor> parts;
  for (const int64_t rank : {0, 1}) {
    const TensorPlacement placement{
        {{1, {{MeshAxis::kTensor, 2, 1}}, 3, {{rank, rank + 1}, {2, 3}}, /*overlaps=*/true}}};
    parts.push_back({rank, placement, placement.PartOf(whole, rank).value()});
  }
  EXPECT_THAT(parts[0].part.ToReals(), ElementsAre(0, 2, 3, 5));
  EXPECT_EQ(Assemble(parts)->ToReals(), whole.ToReals());
  EXPECT_THAT(Assemble(parts, /*sums=*/true)->ToReals(), ElementsAre(0, 1, 4, 3, 4, 10));
}

}  // namespace
}  // namespace grapnel::testing
