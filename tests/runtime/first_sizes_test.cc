#include "workflows/sessions/first_sizes.h"

#include "absl/strings/str_join.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

// Of the state h, whose next value is n. `names` has the names of each input's sizes.
std::string FirstSizesOf(std::string_view text, const std::map<std::string, std::string>& names,
                         const ShapeMap& fed) {
  Graph graph = Parse(text);
  for (const auto& [tensor, size_names] : names) {
    Node* node = FindInput(graph, tensor);
    op::Input input = *node->As<op::Input>();
    input.size_names = size_names;
    graph.SetOp(node, input);
  }
  const absl::StatusOr<Ints> sizes = FirstSizes(graph, "h", "n", fed);
  return sizes.ok() ? absl::StrJoin(*sizes, ",") : std::string(sizes.status().message());
}

TEST(FirstSizes, ComeFromTheFeedsThatShareTheirNames) {
  EXPECT_EQ(FirstSizesOf("x = f32[?,?]; h = f32[2,?,?]; n = add(x, h); n",
                         {{"x", "batch,width"}, {"h", ",batch,width"}}, {{"x", Ints{3, 5}}}),
            "2,3,5");
  EXPECT_EQ(
      FirstSizesOf(
          "a = f32[?,1]; x = f32[?,?,4]; h = f32[?,?,4]; n = concat(h, add(x, a), i32[]{1}); n",
          {{"a", "new,"}, {"x", "batch,new,"}, {"h", "batch,old,"}},
          {{"a", Ints{5, 1}}, {"x", Ints{2, 5, 4}}}),
      "2,0,4");
}

TEST(FirstSizes, LeaveACacheEmptyOnAnyAxisAndUnderAReusedName) {
  EXPECT_EQ(FirstSizesOf("x = f32[?,4]; h = f32[?,4]; n = concat(h, x, i32[]{0}); n", {},
                         {{"x", Ints{3, 4}}}),
            "0,4");
  EXPECT_EQ(
      FirstSizesOf(
          "x = f32[?,4]; h = f32[1,?,4]; n = concat(h, expand_dims(x, i32[]{0}), i32[]{-2}); n",
          {{"x", "sequence,"}, {"h", ",sequence,"}}, {{"x", Ints{3, 4}}}),
      "1,0,4");
}

TEST(FirstSizes, TakeTheBatchWithoutNamesOnlyIfItIsClear) {
  constexpr std::string_view kText =
      "a = f32[?]; x = f32[?,4]; z = f32[?,4]; h = f32[?,4]; n = neg(h); n; a; x; z";
  EXPECT_EQ(FirstSizesOf(kText, {}, {{"a", Ints{5}}, {"x", Ints{3, 4}}}), "3,4");
  EXPECT_THAT(FirstSizesOf(kText, {}, {{"x", Ints{3, 4}}, {"z", Ints{2, 4}}}),
              HasSubstr("could have size 2 or 3, so feed it the first time"));
}

}  // namespace
}  // namespace grapnel::testing
