#include "kernels/cuda/nvidia/libraries.h"
#include "tests/cuda/emulated_gpu.h"
#include "tests/support/random_graphs.h"

// cuDNN checks an operation graph without a card, so the real library sees all our descriptors.

namespace grapnel::testing {
namespace {

class CallCollector : public EmulatedGpu {
 public:
  cuda::EngineList Engines(const cuda::LibraryCall& call, const cuda::StoredEngine&) override {
    calls.push_back(std::get<cuda::ConvCall>(call));
    return {};
  }
  std::vector<cuda::ConvCall> calls;
};

std::vector<cuda::ConvCall> CallsFor(const std::string& text, Precision precision) {
  const auto gpu = std::make_shared<CallCollector>();
  EXPECT_TRUE(Session::Create(Parse(text),
                              {.backend = BackendKind::kCuda, .precision = precision, .gpu = gpu})
                  .ok());
  EXPECT_THAT(gpu->calls, Not(::testing::IsEmpty()));
  return gpu->calls;
}

TEST(Cudnn, AcceptsEveryRouteOfEveryConvolution) {
  if (const absl::Status loaded = cuda::nvidia::LoadCudnn(); !loaded.ok())
    GTEST_SKIP() << loaded.message();
  for (int seed = 0; seed < 100; ++seed) {
    Draw draw(seed);
    const RandomConv conv(draw);
    const Precision precision =
        draw.Pick({Precision::kFp32, Precision::kTf32, Precision::kFp16, Precision::kBf16});
    for (const std::string& text : {conv.WithBackprops(draw), conv.WithEpilogue(draw),
                                    FusedInLayout("qi8", "packed4", "oihw", "")}) {
      for (const cuda::ConvCall& call : CallsFor(text, precision))
        EXPECT_EQ(cuda::nvidia::CheckDescriptors(call), absl::OkStatus()) << text;
    }
  }
  cuda::ConvCall wrong = CallsFor("conv(f32[1,5,5,4], f32[3,3,4,4])", Precision::kFp32)[0];
  wrong.after[0] += 1;
  EXPECT_FALSE(cuda::nvidia::CheckDescriptors(wrong).ok());
}

}  // namespace
}  // namespace grapnel::testing
