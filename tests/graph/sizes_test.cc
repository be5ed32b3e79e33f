#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

TEST(Sizes, PolynomialsAreEqualHoweverTheyAreWritten) {
  const Dim a = Dim::Named("a", 0), b = Dim::Named("b", 0), c = Dim::Named("c", 0);
  EXPECT_TRUE((a + b) + c == (c + a) + b);
  EXPECT_TRUE((a + b) * c == c * b + a * c);
  EXPECT_TRUE((a + 1) * (a + 1) == a * a + a * 2 + 1);
  EXPECT_TRUE(ExactQuotient(a * c * 6 + b * c * 6, c * 3) == (a + b) * 2);
  EXPECT_TRUE(ExactQuotient((a + b) * 768, b + a) == 768);
  EXPECT_TRUE(ExactQuotient(a * (1 << 20), a) == 1 << 20);
  EXPECT_FALSE(a + b == a * b);
  EXPECT_FALSE(a + 1 == a);
  EXPECT_EQ((a * 4 + b * 6).value(), 2);
  EXPECT_EQ((a * 4).symbol(), a.symbol());
}

TEST(Sizes, ADifferenceIsKeptOnlyIfItCannotBeNegative) {
  const Dim past = Dim::Named("past", 0), tokens = Dim::Named("tokens", 0);
  EXPECT_TRUE(Difference(past + tokens, past) == tokens);
  EXPECT_TRUE(Difference(past + tokens, tokens) == past);
  EXPECT_TRUE(Difference(past + 1, 1) == past);
  EXPECT_TRUE(Difference(past + 1, past + 3) == -2);
  EXPECT_TRUE(Difference(past, tokens).anonymous());
  EXPECT_TRUE(Difference(past, 1).anonymous());
  EXPECT_TRUE(Difference(past + -3, past + tokens).anonymous());
}

// Whatever is claimed of sizes with symbols must hold of the numbers that they stand for.
TEST(Sizes, AgreeWithArithmeticOnAnyNumbers) {
  for (int seed = 0; seed < 200; ++seed) {
    Draw draw(seed);
    std::vector<std::pair<Dim, int64_t>> sizes = {{1, 1}, {2, 2}, {6, 6}};
    for (const char* name : {"a", "b"}) sizes.emplace_back(Dim::Named(name, 0), draw.Between(0, 9));
    for (int step = 0; step < 30; ++step) {
      const auto [a, x] = sizes[draw.Between(0, std::ssize(sizes) - 1)];
      const auto [b, y] = sizes[draw.Between(0, std::ssize(sizes) - 1)];
      const auto [size, number] = draw.Pick<std::pair<Dim, int64_t>>(
          {{a + b, x + y}, {a * b, x * y}, {Difference(a, b), x - y}});
      if (size.anonymous()) continue;
      ASSERT_TRUE(size.known() ? number == size.value() : number >= 0 && number % size.value() == 0)
          << seed;
      for (const auto& [other, its_number] : sizes)
        ASSERT_TRUE(other != size || its_number == number) << seed;
      if (number >= 0 && number < 1000) sizes.emplace_back(size, number);
    }
  }
}

TEST(Sizes, PositionsAfterACacheAreAsManyAsTheNewTokens) {
  const Graph graph = Parse(R"(
      past = f32[?]; tokens = f32[?]; all = concat(past, tokens, i32[]{0});
      tokens; range(size(past), size(all), i32[]{1});
      fill(sub(shape(all), shape(past)), 0); range(size(tokens), size(past), i32[]{1}))");
  const auto shape_of = [&](int i) { return graph.NodesOf<op::Output>()[i]->input(0)->shape(); };
  EXPECT_TRUE(shape_of(1) == shape_of(0));
  EXPECT_TRUE(shape_of(2) == shape_of(0));
  EXPECT_FALSE(shape_of(3) == shape_of(0));
}

TEST(Sizes, ChangingAShapeLeavesItsCopies) {
  Shape shape = Ints{2, 3};
  const Shape copy = shape;
  shape.at(0) = 5;
  EXPECT_EQ(copy.ToString() + shape.ToString(), "[2,3][5,3]");
}

}  // namespace
}  // namespace grapnel::testing
