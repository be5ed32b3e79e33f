#include "optimizers/quantization/round_blocks.h"

#include <cmath>

#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

constexpr int64_t kRoundedDepth = 80, kRoundedColumns = 21, kRoundedBlock = 32;

std::vector<double> Gaussians(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<double> values(count);
  for (double& value : values) value = std::normal_distribution()(random);
  return values;
}

// Rows whose neighbouring numbers are much alike.
std::vector<double> CorrelatedRows(int64_t rows, unsigned seed) {
  std::vector<double> x = Gaussians(rows * kRoundedDepth, seed);
  for (size_t i = 1; i < x.size(); ++i) x[i] = 0.95 * x[i - 1] + 0.3 * x[i];
  return x;
}

SecondMoments MomentsOf(const std::vector<double>& rows) {
  Graph graph = Parse("x = f32[?,80]; x");
  Builder build(graph, "probe");
  const SecondMoments::Probe probe =
      SecondMoments::AddProbe(build, graph.Find("x")->output(), kRoundedDepth, kRoundedBlock)
          .value();
  EXPECT_EQ(AddOutput(graph, "sums", probe.sums), absl::OkStatus());
  EXPECT_EQ(AddOutput(graph, "sizes", probe.sizes), absl::OkStatus());
  const Ints dims = {std::ssize(rows) / kRoundedDepth, kRoundedDepth};
  const TensorMap results =
      TryRun(graph, {{"x", Tensor::FromReals(DType::kF32, dims, rows)}}, {}).value();
  SecondMoments moments;
  moments.Add(results.at("sums"), results.at("sizes"));
  return moments;
}

// The product's root mean square error over its own, on rows that the rounding has not seen.
double ErrorOfProduct(DType dtype, int depth_axis, const SecondMoments* moments,
                      const std::vector<double>& x = CorrelatedRows(200, 2)) {
  const std::vector<double> w = Gaussians(kRoundedDepth * kRoundedColumns, 1);
  Ints dims = {kRoundedDepth, kRoundedColumns};
  if (depth_axis == 1) std::ranges::reverse(dims);
  const auto [integers, scales] = RoundInBlocks(Tensor::FromReals(DType::kF32, dims, w), depth_axis,
                                                dtype, kRoundedBlock, moments)
                                      .value();
  const std::vector<double> q = integers.ToReals(), s = scales.ToReals();
  EXPECT_GE(std::ranges::min(q), dtype == DType::kI4 ? -8 : -127);
  EXPECT_LE(std::ranges::max(q), dtype == DType::kI4 ? 7 : 127);
  EXPECT_EQ(Tensor::FromReals(DType::kF16, scales.dims(), s).ToReals(), s);
  const auto at = [&](int64_t k, int64_t column, int64_t depth) {
    return depth_axis == 0 ? k * kRoundedColumns + column : column * depth + k;
  };
  double errors = 0, squares = 0;
  for (int64_t i = 0; i < 200 * kRoundedColumns; ++i) {
    double exact = 0, rounded = 0;
    for (int64_t k = 0, column = i % kRoundedColumns; k < kRoundedDepth; ++k) {
      const double input = x[i / kRoundedColumns * kRoundedDepth + k];
      exact += input * w[at(k, column, kRoundedDepth)];
      rounded += input * q[at(k, column, kRoundedDepth)] * s[at(k / kRoundedBlock, column, 3)];
    }
    errors += (exact - rounded) * (exact - rounded), squares += exact * exact;
  }
  return std::sqrt(errors / squares);
}

TEST(RoundInBlocks, MakesUpForItsOwnErrorsGivenTheInputs) {
  const SecondMoments moments = MomentsOf(CorrelatedRows(400, 3));
  for (const int depth_axis : {0, 1}) {
    const double alone = ErrorOfProduct(DType::kI4, depth_axis, nullptr);
    EXPECT_LT(alone, 0.1);
    EXPECT_LT(ErrorOfProduct(DType::kI4, depth_axis, &moments), 0.5 * alone);
    EXPECT_LT(ErrorOfProduct(DType::kI8, depth_axis, nullptr), 0.007);
  }
}

TEST(RoundInBlocks, LosesNothingToAFewSamplesOfUnrelatedInputs) {
  const SecondMoments moments = MomentsOf(Gaussians(24 * kRoundedDepth, 3));
  const std::vector<double> x = Gaussians(200 * kRoundedDepth, 2);
  EXPECT_LT(ErrorOfProduct(DType::kI4, 0, &moments, x),
            1.03 * ErrorOfProduct(DType::kI4, 0, nullptr, x));
}

TEST(RoundInBlocks, RoundsToTheNearestStepIfTheInputsWereAllZero) {
  const SecondMoments moments = MomentsOf(std::vector<double>(4 * kRoundedDepth));
  EXPECT_EQ(ErrorOfProduct(DType::kI4, 0, &moments), ErrorOfProduct(DType::kI4, 0, nullptr));
}

TEST(RoundInBlocks, KeepsWeightsOfAnySize) {
  for (const double size : {0.0, 1e-25, 1e-6, 1.0, 1e30}) {
    const Tensor w = Tensor::FromReals(DType::kF32, {4, 1}, {size, -size / 2, size / 4, 0});
    const auto [integers, scales] = RoundInBlocks(w, 0, DType::kI4, 8, nullptr).value();
    for (int i = 0; i < 4; ++i)
      EXPECT_NEAR(integers.ToReals()[i] * scales.FirstReal(), w.ToReals()[i], 1e-3 * size) << size;
  }
}

}  // namespace
}  // namespace grapnel::testing
