#include "costs/scheduling/size_ranges.h"
#include "tests/support/harness.h"
#include "workflows/sizes/size_pattern.h"

namespace grapnel::testing {
namespace {

TEST(SizeFormulas, FindWhatExportersCompute) {
  const std::array<Ints, 4> points = {{{9, 131, 43}, {7, 179, 35}, {12, 109, 61}, {64, 500, 1000}}};
  NumberTable table;
  for (int open = 0; open < 3; ++open)
    table.IndexOf({points[0][open], points[1][open], points[2][open]});
  using Size = int64_t;
  const auto finds = [&](Size (*truth)(Size batch, Size length, Size past)) {
    const auto at = [&](int i) { return truth(points[i][0], points[i][1], points[i][2]); };
    const std::optional<SizeFormula> formula = table.Explain({at(0), at(1), at(2)});
    return formula && formula->Evaluate(points[3]) == at(3);
  };
  EXPECT_TRUE(finds([](Size b, Size, Size) { return 12 * b; }));
  EXPECT_TRUE(finds([](Size b, Size n, Size) { return b * n; }));
  EXPECT_TRUE(finds([](Size, Size n, Size p) { return n + p; }));
  EXPECT_TRUE(finds([](Size, Size n, Size p) { return n - p; }));
  EXPECT_TRUE(finds([](Size, Size n, Size) { return 2 * n - 1; }));
  EXPECT_TRUE(finds([](Size, Size n, Size p) { return n * p + 1; }));
  EXPECT_TRUE(finds([](Size b, Size n, Size) { return 8 * b * n * n; }));
  EXPECT_FALSE(table.Explain({1'000'003, 17, 999}));
  EXPECT_FALSE(table.Explain({kSaturated, 17, -kSaturated}));
  EXPECT_FALSE((SizeFormula{.factors = {0}, .over = 2}.Evaluate({7})));
}

TEST(SizePattern, TiesWhatADecodersInputsShare) {
  // ids [8, 40], mask [8, 340] and keys [8, 12, 300], whose 12 is in the file.
  const std::vector<GivenSize> given = {{8, 0, "", true},   {40, 1, "", true}, {8, 0, "", true},
                                        {340, 1, "", true}, {8, 0, "", true},  {12, 1, "", false},
                                        {300, 2, "", true}};
  const SizePattern pattern(given, /*varies_only_batch=*/false);
  EXPECT_THAT(pattern.variables(), ElementsAre(8, 40, 300));
  EXPECT_THAT(pattern.NumbersAt({2, 5, 70}), ElementsAre(2, 5, 2, 75, 2, 12, 70));
  EXPECT_THAT(SizePattern(given, /*varies_only_batch=*/true).NumbersAt({2}),
              ElementsAre(2, 40, 2, 340, 2, 12, 300));
  // One token, after 99.
  EXPECT_THAT(
      SizePattern({{1, 1, "", true}, {100, 1, "", true}, {99, 2, "", true}}, false).NumbersAt({7}),
      ElementsAre(1, 8, 7));
  // An image's channels stay, and its equal sides may come apart.
  EXPECT_THAT(SizePattern({{3, 1, "c", true}, {64, 2, "h", true}, {64, 3, "w", true}}, false)
                  .NumbersAt({32, 96}),
              ElementsAre(3, 32, 96));
}

TEST(RecentlyUsed, KeepsWhatIsInUseAndNoMoreThanItsCapacity) {
  RecentlyUsed<int, int> squares(8);
  int made = 0;
  for (int key = 1; key <= 100; ++key) {
    for (const int asked : {0, key})
      EXPECT_EQ(*squares.Get(asked, [&] { return ++made, asked * asked; }), asked * asked);
    EXPECT_LE(squares.All().size(), 8);
  }
  EXPECT_EQ(made, 101);
}

// A model of one size, whose optimizer is a function from that size to a graph's text.
class OneSize {
 public:
  using Optimizer = std::function<std::string(int64_t size, ChoiceLog& log)>;
  explicit OneSize(Optimizer optimizer) : optimizer_(std::move(optimizer)) {}

  absl::StatusOr<SizeSample> Sample(int64_t size, const ForcedChoices& forced = {}) {
    SizeSample sample;
    sample.sizes = {size}, sample.device = TestDevice(), sample.choices.forced = forced;
    ASSIGN_OR_RETURN(sample.graph, TryParse(absl::StrCat("x = f32[1,", size, ",1,64];",
                                                         optimizer_(size, sample.choices))));
    sample.cost = Estimator(sample.device, Estimator::kLeaveUnpriced).Price(sample.graph).value();
    return sample;
  }

  // The sizes up to `last` that have no quick price. All others must have the full one.
  Ints SlowSizes(int64_t last) {
    const SizeFamily family{"", {2}, [&](const Ints& sizes, const ForcedChoices& forced) {
                              return ++samples, Sample(sizes[0], forced);
                            }};
    Ints slow;
    for (int64_t size = 2; size <= last; ++size) {
      const absl::StatusOr<CostTotals> quick = ranges_.QuickPrice(family, {size});
      if (quick.ok())
        EXPECT_EQ(quick->time_us, Sample(size).value().cost.time_us) << size;
      else
        slow.push_back(size);
    }
    return slow;
  }

  int samples = 0;

 private:
  Optimizer optimizer_;
  SizeRanges ranges_;
};

TEST(SizeRanges, TakeFiveFullPricesForAGraphThatStays) {
  OneSize model([](int64_t, ChoiceLog&) { return "tanh(x)"; });
  EXPECT_THAT(model.SlowSizes(512), ElementsAre());
  EXPECT_EQ(model.samples, 5);
}

TEST(SizeRanges, GiveUpOnlyOnTheOctaveInWhichTheGraphChanges) {
  OneSize model([](int64_t size, ChoiceLog&) { return size < 50 ? "tanh(x)" : "exp(tanh(x))"; });
  const Ints slow = model.SlowSizes(512);
  ASSERT_EQ(slow.size(), 32);
  EXPECT_EQ(slow.front(), 33);
  EXPECT_EQ(slow.back(), 64);
}

TEST(SizeRanges, FollowAChoiceThatNoCornerShows) {
  // The pool moves n + ceil(n / 2) rows and the other 2 n, so the parity decides.
  const Estimator by_bytes({"test", 1e9, 1e9, 40, 0}, Estimator::kLeaveUnpriced);
  int odd_graphs = 0;
  OneSize model([&](int64_t size, ChoiceLog& log) {
    const Graph trial = Parse(
        absl::StrCat("x = f32[1,", size,
                     ",1,64]; a = neg(x); b = pool{size=2,1 strides=2,1 padding=same}(x); a; b"));
    PricedOptions options(by_bytes, &log);
    options.Add(0, *trial.Find("a")), options.Add(1, *trial.Find("b"));
    const bool is_odd = options.Pick(*trial.Find("a"), "parity", 0.7501) == 0;
    odd_graphs += is_odd;
    return is_odd ? "exp(tanh(x))" : "tanh(x)";
  });
  EXPECT_THAT(model.SlowSizes(512), ElementsAre());
  EXPECT_EQ(model.samples, 10);
  EXPECT_GT(odd_graphs, 255);
}

TEST(SizeRanges, TryAGraphWithUnknownWorkOnce) {
  OneSize model([](int64_t, ChoiceLog&) { return "opaque{name=Lstm gives=f32[2]}(x)"; });
  EXPECT_EQ(model.SlowSizes(100).size(), 99);
  EXPECT_EQ(model.samples, 1);
}

}  // namespace
}  // namespace grapnel::testing
