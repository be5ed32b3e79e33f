#ifndef GRAPNEL_TESTS_CUDA_ON_GPU_H_
#define GRAPNEL_TESTS_CUDA_ON_GPU_H_

#include <set>
#include <string>

#include "optimizers/specialization/specialize.h"
#include "runtime/verification/compare.h"
#include "tests/cuda/emulated_gpu.h"
#include "tests/support/harness.h"

namespace grapnel::testing {

// Compares the GPU backend with the reference kernels: on the emulated card, and on a real one if
// the host has it.
class OnGpu : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "Emulated") {
      gpu_ = emulated_ = std::make_shared<EmulatedGpu>();
      emulated_->separates_tensors = true;  // For AddressSanitizer.
      return;
    }
    absl::StatusOr<std::unique_ptr<cuda::Gpu>> card = cuda::OpenGpu(0);
    ASSERT_TRUE(card.ok() || std::getenv("GRAPNEL_TESTS_NEED_CARD") == nullptr) << card.status();
    if (!card.ok()) GTEST_SKIP() << card.status().message();
    gpu_ = *std::move(card);
  }

  // Takes away a different part of the emulated libraries for each seed, so that every route runs.
  void VaryLibraries(int seed) {
    if (!emulated_) return;
    emulated_->has_engines = seed % 5 != 0;
    emulated_->fuses = seed % 3 != 0;
    emulated_->pads_unevenly = seed % 2 != 0;
    emulated_->separates_tensors = seed % 7 > 1;
  }
  // A real card compiles kernels for each problem.
  int Seeds(int emulated) const { return emulated_ ? emulated : emulated / 10; }

  // The second run is a replay, on other values.
  void Check(const Graph& graph, std::string_view text, double tolerance = 2e-5,
             Precision precision = Precision::kFp32) {
    TensorMap feeds = RandomFeeds(graph), zeros;
    for (const auto& [name, tensor] : feeds)
      zeros[name] = Tensor::FromInts(tensor.dtype(), tensor.dims(), Ints(tensor.elements()));
    const auto session =
        Session::Create(Specialize(graph, ShapesOf(feeds), feeds).value(),
                        {.backend = BackendKind::kCuda, .precision = precision, .gpu = gpu_});
    ASSERT_EQ(session.status(), absl::OkStatus()) << text;
    ASSERT_EQ((*session)->Run(zeros).status(), absl::OkStatus()) << text;
    const TensorMap actual = (*session)->Run(feeds).value(),
                    expected = TryRun(graph, feeds, {BackendKind::kReference}).value();
    for (const auto& [name, tensor] : expected)
      EXPECT_LE(Compare(actual.at(name), tensor).error, tolerance) << name << " of " << text;
    // The tuner would hide a wrong fast kernel by falling back on the plain ones.
    EXPECT_THAT((*session)->notes(), Not(::testing::Contains(HasSubstr("our fast kernel"))))
        << text;
    for (const Session::Step& step : (*session)->steps()) {
      EXPECT_THAT(step.kernel, Not(HasSubstr("host"))) << step.node->Label() << " of " << text;
      // The tuner would hide a wrong description by rejecting the engine.
      if (emulated_ && emulated_->has_engines &&
          step.node->Is<op::Conv, op::ConvBackpropInput, op::ConvBackpropFilter>()) {
        EXPECT_THAT(step.engine, HasSubstr("cudnn")) << text;
      }
      if (!step.engine.empty()) algorithms_.insert(step.engine);
    }
  }
  void Check(const std::string& text, double tolerance = 2e-5) {
    Check(Parse(text), text, tolerance);
  }

  std::shared_ptr<cuda::Gpu> gpu_;
  std::shared_ptr<EmulatedGpu> emulated_;
  std::set<std::string> algorithms_;
};

inline auto Cards() { return ::testing::Values<std::string>("Emulated", "Card"); }

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_CUDA_ON_GPU_H_
