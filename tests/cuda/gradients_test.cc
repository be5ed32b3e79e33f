#include "absl/strings/str_format.h"
#include "tests/cuda/attention_cases.h"
#include "tests/cuda/on_gpu.h"

// What only training and int8 need of a card.

namespace grapnel::testing {
namespace {

using ::testing::Contains;
using ::testing::StartsWith;

class Steps : public OnGpu {
 protected:
  // The emulated libraries then beat our own kernels.
  void PreferLibraries() {
    if (emulated_) emulated_->own_kernel_us = 1e4;
  }
  void ExpectEngine(std::string_view engine, std::string_view text) {
    if (emulated_) {
      EXPECT_THAT(algorithms_, Contains(StartsWith(engine))) << text;
    }
    algorithms_.clear();
  }
};
INSTANTIATE_TEST_SUITE_P(Gpu, Steps, Cards(), [](const auto& info) { return info.param; });

TEST_P(Steps, UpdatesStayOnTheCard) {
  Check("update(f32[60,7], f32[60,7], 0.1)");
  Check("u = update{rule=momentum}(f32[9], f32[9], 0.1, f32[9]); u; u:1");
  for (const char* step : {"1", "3", "5000"})
    Check(absl::StrFormat(
        "u = update{rule=adam}(f32[9], f32[9], 0.9, f32[9], square(f32[9]), %s); u; u:1; u:2",
        step));
}

TEST_P(Steps, NormGradientsRunOnCudnnOrStepByStep) {
  for (const bool has_library : {false, true}) {
    if (has_library) PreferLibraries();
    if (emulated_) emulated_->has_engines = has_library;
    for (const char* text :
         {"g = norm_grad(f32[70,64], add(f32[70,64], 3), f32[64]); g; g:1; g:2",
          "g = norm_grad(f32[7], f32[7], #f32[7]); g; g:1; g:2",
          "g = norm_grad{centers=false}(f32[3,5,24], f32[3,5,24], f32[24]); g; g:1; g:2"}) {
      Check(text);
      if (has_library) ExpectEngine("cudnn", text);
    }
  }
  const std::string narrow =
      "g = norm_grad(f32[2,9,32], matmul(f32[2,9,8], #f32[8,32]), f32[32]); g; g:1";
  Check(Parse(narrow), narrow, 2e-2, Precision::kBf16);
  ExpectEngine("cudnn", narrow);
}

TEST_P(Steps, AnRmsNormRunsOnCudnnWhereThatIsFaster) {
  PreferLibraries();
  const std::string text =
      "x = f32[2,3,64];"
      "add(mul(div(x, sqrt(add(reduce_mean{keep_dims}(square(x), <-1>), 0.1))), #f32[64]), "
      "#f32[64])";
  Check(Optimize(text, Target::kCpu, VectorDevice()).graph, text);
  ExpectEngine("cudnn", text);
}

TEST_P(Steps, AttentionGradientsRunOnCudnnInHalfAndElseStepByStep) {
  for (const int group : {1, 3}) {
    for (const char* scores : {"s", "add(s, mask)", "select(flags, f32[]{-1e9}, s)"}) {
      const Graph graph = WithGradient(AttentionOf(16, 40, group, scores));
      Check(graph, scores);
      ExpectEngine("step by step", scores);
      Check(graph, scores, 5e-3, Precision::kFp16);
      EXPECT_THAT(algorithms_, ElementsAre(StartsWith("cudnn"))) << scores;
      algorithms_.clear();
    }
  }
}

TEST_P(Steps, ConversionsOfBytesGiveTheReferencesOwn) {
  Check("quantize(mul(f32[5,40], 90), 0.25, u8[]{100})", 0);
  Check("quantize{axis=0}(mul(f32[3,40], 90), f32[3]{0.25,0.5,2}, i8[3]{-3,0,9})", 0);
  Check("quantize(div(f32[4]{0,1,-1,0}, mul(f32[4], 0)), 1, i16[]{0})", 0);
  Check("dequantize(u8[2,3,4], f32[3]{0.25,0.5,2}, u8[3]{200,0,9})", 0);
}

// Scales are powers of two, so the result must be the reference's very bytes.
TEST_P(Steps, AMatmulOfBytesRunsOnCublasLt) {
  const std::string weights =
      "k = i8[8,4]{1,-128,127,5,-9,33,0,7,2,-77,4,4,90,-1,6,8,-3}; each = f32[4]{0.5,0.25,0.125,1};"
      "w = dequantize(k, each, i8[4]{0}); t = dequantize(i8[4,8]{3,-100,8,1,9,-2,50,7,7,-4}, 0.5, "
      "i8[]{0});";
  const auto fused = [&](const std::string& text) {
    Graph graph = Parse(weights + text);
    EXPECT_TRUE(RunPipeline(graph, {Target::kCuda, DataSheetGpu(Precision::kFp32)}).ok());
    return graph;
  };
  for (const char* input : {"x = dequantize(u8[2,5,8], 0.0625, u8[]{77});",
                            "x = dequantize(i8[9,8], 0.0625, i8[]{-5});"}) {
    for (const char* rest : {"matmul(x, w)", "quantize(relu(add(matmul(x, w), each)), 4, u8[]{3})",
                             "matmul{transpose_b}(x, t)"}) {
      const std::string text = absl::StrCat(input, rest);
      Check(fused(text), text, 0);
      ExpectEngine("cublaslt int8", text);
    }
  }
  const std::string shifted =
      "matmul(dequantize(u8[5,8], 0.0625, u8[]{77}), dequantize(k, 0.5, i8[]{2}))";
  Check(fused(shifted), shifted, 0);
  EXPECT_THAT(algorithms_, Not(Contains(HasSubstr("int8"))));
}

}  // namespace
}  // namespace grapnel::testing
