#include "costs/planner.h"
#include "tests/cards/priced.h"
#include "workflows/planning/compare.h"
#include "workflows/price.h"

namespace grapnel::testing {
namespace {

absl::StatusOr<PricedModel> PriceOwn(const std::string& text, Notes& notes,
                                     const std::string& card = "a100",
                                     Precision precision = Precision::kFp16) {
  return PriceModel({Parse(text)}, CardIn(card, Runtime::kGrapnel, precision), {}, notes);
}

std::vector<std::string> StepsOf(const ExecutionPlan& plan) {
  std::vector<std::string> steps;
  steps.reserve(plan.order.size());
  for (const Node* node : plan.order) {
    if (!node->Is<op::Input, op::Constant>())
      steps.push_back(absl::StrCat(node->name(), " ", plan.KernelOf(*node).Name()));
  }
  return steps;
}

constexpr const char* kClassifier =
    "x = f32[8,14,14,16]; y = relu(add(conv{padding=same}(x, #f32[3,3,16,16]), x));"
    "softmax(matmul(reshape(lrn(y), <8,3136>), #f32[3136,10]))";

TEST(OwnRuntime, IsThePlanOfACudaSession) {
  ExecutionOptions options;
  options.session.backend = BackendKind::kCuda, options.session.precision = Precision::kFp16;
  Graph graph = Parse(kClassifier);
  ASSERT_TRUE(OptimizeToRun(graph, options.session.device(), options, {}).ok());
  const ExecutionPlan plan = MakePlan(graph, options.session.device()).value();
  Notes notes;
  const PricedModel priced = PriceOwn(kClassifier, notes).value();
  EXPECT_EQ(StepsOf(priced.cost.plan), StepsOf(plan));
  EXPECT_EQ(priced.cost.activation_bytes, plan.activation_bytes());
}

TEST(OwnRuntime, PaysForWhatLeavesTheCard) {
  const std::string text = "lrn(f32[64,56,56,64])";
  Notes notes;
  const double there_and_back_us = 2.0 * 64 * 56 * 56 * 64 * 4 / Link().gigabytes_per_second / 1e3;
  EXPECT_GT(PriceOwn(text, notes).value().cost.time_us, there_and_back_us);
  EXPECT_LT(PriceText(text, CardIn("a100", Runtime::kFused)).time_us, there_and_back_us / 10);
}

TEST(OwnRuntime, SaysThatNothingMeasuredBacksIt) {
  Notes notes;
  const GraphCost cost =
      PriceOwn("matmul(f32[4096,4096], f32[4096,4096])", notes, "h100", Precision::kBf16)
          .value()
          .cost;
  EXPECT_EQ(std::ranges::count(notes, kUnmeasuredBackendNote), 1);
  EXPECT_EQ(cost.ShareOf(Basis::kCalibrated), 0);
  EXPECT_GE(cost.high_us, 1.99 * cost.time_us);
}

TEST(OwnRuntime, RefusesWhatTheBackendCannotRun) {
  Notes notes;
  EXPECT_THAT(PriceOwn(kClassifier, notes, "t4").status().message(), HasSubstr("T4 has 7.5"));
  EXPECT_THAT(PriceOwn(kClassifier, notes, "h100", Precision::kFp8).status().message(),
              HasSubstr("no precision fp8"));
  const CompareRequest request{.devices = {"t4", "h100"},
                               .precisions = {Precision::kFp16, Precision::kFp8},
                               .common = {.runtime = Runtime::kGrapnel}};
  const Comparison compared = CompareDevices({Parse(kClassifier)}, request, {}, notes).value();
  ASSERT_EQ(compared.runs.size(), 1);
  EXPECT_EQ(compared.runs[0].cost.time_us,
            PriceOwn(kClassifier, notes, "h100").value().cost.time_us);
}

}  // namespace
}  // namespace grapnel::testing
