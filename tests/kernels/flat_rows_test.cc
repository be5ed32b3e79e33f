// Equal numbers have exactly their own mean, so a norm gives zeros for them at any epsilon.
#include <cmath>

#include "absl/strings/str_replace.h"
#include "graph/editing/expression.h"
#include "graph/standard_bodies.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

using FlatRows = PerInstructionSet;
INSTANTIATE_TEST_SUITE_P(Targets, FlatRows, ::testing::ValuesIn(PerInstructionSet::All()));

void ExpectZerosAtAnyLevel(std::string_view text) {
  for (const char* level : {"7.3", "-9999.9", "1e20", "-3.4e38"}) {
    for (const BackendKind backend : {BackendKind::kCpu, BackendKind::kReference}) {
      const std::string flat = absl::StrReplaceAll(text, {{"LEVEL", level}});
      EXPECT_THAT(ValuesOf(flat, backend), ::testing::Each(0)) << flat;
    }
  }
}

TEST_P(FlatRows, HaveTheirOwnMeanAlongAnyAxes) {
  for (const char* axes : {"<3>", "<1,2>", "<0,1,2>", "<0,2>", "<0,1,2,3>"}) {
    for (const char* type : {"f32", "f64"}) {
      ExpectZerosAtAnyLevel(absl::StrCat(
          "x = ", type, "[2,21,19,45]{LEVEL}; sub(x, reduce_mean{keep_dims}(x, ", axes, "))"));
    }
  }
}

TEST_P(FlatRows, HaveNoVarianceInABatch) {
  ExpectZerosAtAnyLevel(
      "n = batch_norm{training epsilon=1e-12}(f32[3,21,19,13]{LEVEL}, f32[13]{1}, f32[13]{0}, "
      "f32[13]{0}, f32[13]{0}); n; n:4");
  ExpectZerosAtAnyLevel(
      "c = conv{moments}(f32[3,21,19,1]{LEVEL}, f32[1,1,1,13]{1}); sub(c, c:1); c:2");
}

TEST_P(FlatRows, GiveANormsScaleNoGradient) {
  ExpectZerosAtAnyLevel(
      "g = norm_grad{centers epsilon=1e-8}(#f32[3,771], f32[3,771]{LEVEL}, f32[771]{1}); g:1");
}

TEST_P(FlatRows, AreNormalizedAccuratelyWhenNearlyFlat) {
  Graph graph;
  ArrayBuilder build(graph, "norm");
  const auto row = [&](double value) {
    return build.Constant("row", Tensor::FromReals(DType::kF32, {771}, std::vector(771, value)));
  };
  Value* norm =
      build.Add(NormBody{}.ToOp(),
                {build.Add(op::Input{"x", {DType::kF32, Ints{2, 771}}}, {}),
                 build.Constant("axes", Tensor::Indices({-1})),
                 build.Constant("epsilon", Tensor::Scalar(DType::kF32, 1e-12)), row(1), row(0)});
  ASSERT_EQ(AddOutput(graph, "y", norm), absl::OkStatus());
  // The second row's first element is one step of the floats above its others.
  std::vector<double> x(size_t{2} * 771, 1000.3F);
  x[771] = std::nextafter(1000.3F, 2000.0F);
  const std::vector<double> y =
      TryRun(graph, {{"x", Tensor::FromReals(DType::kF32, {2, 771}, x)}}, {})
          .value()
          .at("y")
          .ToReals();
  const double step = x[771] - x[0], deviation = std::sqrt(step * step * 770 / 771 / 771 + 1e-12);
  EXPECT_EQ(y[0], 0);
  EXPECT_NEAR(y[771], step * 770 / 771 / deviation, 1e-4);
  EXPECT_NEAR(y[772], -step / 771 / deviation, 1e-6);
}

}  // namespace
}  // namespace grapnel::testing
