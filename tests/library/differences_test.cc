#include "nlohmann/json.hpp"
#include "tests/library/support.h"

namespace grapnel::testing {
namespace {

TEST(Differences, AreHeldAgainstALimit) {
  const Estimator card = Must(Estimator::Create({.device = "l4"}));
  const Model one = Build({-1, 512}, {{"a", "softmax", {"x"}}}),
              two = Build({-1, 512}, {{"a", "softmax", {"x"}}, {"b", "softmax", {"a"}}});
  const std::vector<Tensor> feeds = {{"x", GRAPNEL_F32, {4096, 512}}};
  const auto diff = nlohmann::json::parse(Must(card.Diff(one, two, feeds, 0.05)));
  EXPECT_EQ(diff["after"]["time_us"], Must(card.Price(two, feeds)).time_us);
  EXPECT_EQ(diff["nodes"][1]["change"], "added");
  EXPECT_EQ(diff["passed"], false);
  EXPECT_EQ(nlohmann::json::parse(Must(card.Diff(one, two, feeds)))["passed"], true);
  EXPECT_EQ(card.Diff(one, two, feeds, NAN).status().code(), GRAPNEL_INVALID);
  EXPECT_THAT(card.Diff(one, Example(), feeds).status().message(), HasSubstr("after: 'x'"));
}

TEST(Advice, IsPricedOnlyForAReport) {
  int rewritings = 0;
  Plugins plugins = Must(Plugins::Create());
  Check(plugins.AddPass("count", [&](Graph&) {
    ++rewritings;
    return Status();
  }));
  const Model model = Example({.plugins = plugins});
  const Estimator card = Must(Estimator::Create({.device = "h100"}));
  Must(card.Price(model));
  EXPECT_EQ(rewritings, 1);
  std::string report;
  Must(card.Price(model, {}, &report));
  EXPECT_GT(rewritings, 2);
  EXPECT_EQ(nlohmann::json::parse(report)["advice"][0]["kind"], "batch");
}

}  // namespace
}  // namespace grapnel::testing
