#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "tests/cards/priced.h"
#include "workflows/planning/compare.h"

// What must hold of any price, on every built-in card.

namespace grapnel::testing {
namespace {

// A stage of a ResNet and one of a MobileNet, and a transformer's layer.
std::vector<std::string> Blocks(int batch) {
  const auto normed = [](std::string_view x, int channels) {
    return absl::StrFormat("batch_norm(%1$s, #f32[%2$d], #f32[%2$d], #f32[%2$d], +f32[%2$d])", x,
                           channels);
  };
  return {
      absl::StrFormat("x = f32[%d,28,28,256];", batch) +
          absl::StrCat("a = relu(", normed("conv(x, #f32[1,1,256,64])", 64), ");", "b = relu(",
                       normed("conv{padding=same}(a, #f32[3,3,64,64])", 64), ");", "relu(add(",
                       normed("conv(b, #f32[1,1,64,256])", 256), ", x))"),
      absl::StrFormat("x = f32[%d,28,28,32];", batch) +
          absl::StrCat("a = relu(", normed("conv(x, #f32[1,1,32,192])", 192), ");", "b = relu(",
                       normed("conv{padding=same}(a, #f32[3,3,1,192])", 192), ");", "add(",
                       normed("conv(b, #f32[1,1,192,32])", 32), ", x)"),
      absl::StrFormat("x = f32[%d,128,256]; keys = transpose(matmul(x, #f32[256,256]), <0,2,1>);"
                      "y = add(matmul(softmax(mul(matmul(x, keys), 0.125)), x), x);"
                      "add(matmul(gelu(matmul(y, #f32[256,1024])), #f32[1024,256]), y)",
                      batch)};
}

std::vector<ComparedRun> OnEveryCard(const std::string& text, Runtime runtime, Notes& notes) {
  return CompareDevices({Parse(text)}, {.common = {.runtime = runtime}}, {}, notes).value().runs;
}

TEST(Sense, FusedIsNeverSlowerThanCompiledNorThanEager) {
  Notes unread;
  for (const int batch : {1, 16, 256}) {
    for (const std::string& text : Blocks(batch)) {
      const std::vector<ComparedRun> fused = OnEveryCard(text, Runtime::kFused, unread);
      for (const Runtime runtime : {Runtime::kCompiled, Runtime::kEager}) {
        const std::vector<ComparedRun> other = OnEveryCard(text, runtime, unread);
        ASSERT_EQ(fused.size(), other.size());
        for (size_t i = 0; i < fused.size(); ++i) {
          // In fp32, PyTorch convolves on tensor cores where it can, and the engines that were
          // timed are slower at attention than its plain products are.
          if (fused[i].precision == Precision::kFp32 &&
              (KnownCards().at(fused[i].device).tf32_gflops > 0 ||
               text.find("softmax") != std::string::npos))
            continue;
          EXPECT_LE(fused[i].cost.time_us, other[i].cost.time_us)
              << NameOf(runtime) << " on " << fused[i].device << " in "
              << NameOf(fused[i].precision) << ": " << text;
        }
      }
    }
  }
}

TEST(Sense, ACardOnWhichNoModelWasTimedHasAWiderInterval) {
  const auto width = [](const std::string& card) {
    const GraphCost cost = PriceText("tanh(f32[1000000000])", CardIn(card, Runtime::kEager));
    return cost.high_us / cost.low_us;
  };
  EXPECT_GT(width("l40s"), 1.05 * width("rtx4090"));
}

TEST(Sense, AComparisonSaysWhatIsExtrapolated) {
  Notes notes;
  const CompareRequest request{.devices = {"h100", "rtx4090"}, .precisions = {Precision::kBf16}};
  const std::vector<ComparedRun> runs =
      CompareDevices({Parse("matmul(f32[4096,4096], f32[4096,4096])")}, request, {}, notes)
          .value()
          .runs;
  EXPECT_EQ(runs.at(0).extrapolated_share, 0);
  EXPECT_EQ(runs.at(1).extrapolated_share, 1);
  EXPECT_THAT(notes,
              ElementsAre(HasSubstr("in 1 of 2 runs, up to 100% of the time is extrapolated")));
}

}  // namespace
}  // namespace grapnel::testing
