#include <dlfcn.h>

#include <cstdlib>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/file.h"
#include "costs/planner.h"
#include "kernels/cuda/nvidia/libraries.h"
#include "kernels/cuda/prepare.h"
#include "runtime/session_parts.h"
#include "tests/cuda/attention_cases.h"
#include "tests/support/harness.h"

// The real cuDNN lists and builds the engines of an H100 that is not there, from the description
// that GRAPNEL_CUDNN_DEVICE names. None of them runs.

namespace grapnel::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::Field;
using ::testing::IsEmpty;

class WithoutCard : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* path = std::getenv("GRAPNEL_CUDNN_DEVICE");
    if (path == nullptr || *path == '\0') GTEST_SKIP() << "GRAPNEL_CUDNN_DEVICE is not set";
    for (const char* stand_in : {GRAPNEL_STUB_DRIVER, "tests/libfake_cudart.so"})
      ASSERT_NE(dlopen(stand_in, RTLD_NOW), nullptr) << dlerror();
    ASSERT_EQ(cuda::nvidia::LoadCudnn(), absl::OkStatus());
    description_ = MapFile(path).value().view;
  }

  // What each route of the graph's last op is offered, with its images stored as between layers.
  std::map<std::string, cuda::EngineList> Offers(const Graph& graph, Precision precision,
                                                 bool channels_first = false,
                                                 bool compiles = false) {
    const Node& node = *graph.NodesOf<op::Output>()[0]->input(0)->node();
    cuda::Task task{
        ProblemOf(node, MakePlan(graph, DataSheetGpu(precision)).value()), {}, {}, {precision}};
    const cuda::Slot slot{.element = cuda::ProductElement(task), .channels_first = channels_first};
    task.operands.assign(task.in.size(), slot);
    task.outputs.assign(task.out.size(), slot);
    if (node.Is<op::NormGrad>()) task.outputs[1] = task.outputs[2] = {};
    const auto cudnn = cuda::nvidia::OpenCudnnWithoutCard(description_, 90, compiles).value();
    std::map<std::string, cuda::EngineList> offers;
    for (const cuda::Route& route : RoutesOf(task)) {
      offers[route.name] = cudnn->Engines(route.call, {});
      if (route.preceding_call) offers["preceding"] = cudnn->Engines(*route.preceding_call, {});
    }
    return offers;
  }

  std::string description_;
};

auto TensorCoreEngine() { return Field(&cuda::Engine::uses_tensor_cores, true); }
int CompiledAmong(const cuda::EngineList& list) {
  return static_cast<int>(std::ranges::count_if(
      list.engines, [](const cuda::Engine& engine) { return engine.serialize != nullptr; }));
}
std::string Layer(std::string_view op) {
  return absl::StrCat("x = f32[8,28,28,128]; w = f32[3,3,128,128]; c = f32[128];", op);
}
constexpr Precision kPrecisions[] = {Precision::kFp32, Precision::kTf32, Precision::kFp16,
                                     Precision::kBf16};

TEST_F(WithoutCard, EachDirectionHasPrecompiledEnginesOnTheRightCores) {
  for (const char* op :
       {"conv{padding=same}(x, w)", "conv_backprop_input{padding=same}(<8,28,28,128>, w, x)",
        "conv_backprop_filter{padding=same}(x, <3,3,128,128>, x)"}) {
    for (const Precision precision : kPrecisions) {
      SCOPED_TRACE(absl::StrCat(op, " in ", NameOf(precision)));
      const cuda::EngineList list = Offers(Parse(Layer(op)), precision).at("cudnn");
      EXPECT_GE(std::ssize(list.engines) - CompiledAmong(list), 3);
      EXPECT_EQ(std::ranges::any_of(list.engines, &cuda::Engine::uses_tensor_cores),
                precision != Precision::kFp32);
    }
  }
}

TEST_F(WithoutCard, EachFusedFormHasAnEngine) {
  std::vector<std::string> forms = {
      "conv{padding=same bias}(x, w, c)", "conv{padding=same activation=relu}(x, w)",
      "conv{padding=same bias side bias_last activation=relu}(x, w, c, x)",
      "conv_backprop_input{padding=same side}(<8,28,28,128>, w, x, x)"};
  for (const char* activation :
       {"relu", "relu6", "leaky_relu alpha=0.1", "elu", "sigmoid", "tanh", "swish"})
    forms.push_back(absl::StrFormat("conv{padding=same bias activation=%s}(x, w, c)", activation));
  for (const std::string& form : forms) {
    for (const Precision precision : kPrecisions) {
      SCOPED_TRACE(absl::StrCat(form, " in ", NameOf(precision)));
      auto offers = Offers(Parse(Layer(form)), precision);
      // In fp32 an activation is fused only with a bias.
      if (precision == Precision::kFp32 && !offers.contains("cudnn fused")) continue;
      const cuda::EngineList& fused = offers.at("cudnn fused");
      EXPECT_THAT(offers.at("cudnn").engines, Not(IsEmpty()));
      EXPECT_LE(CompiledAmong(fused), 2);
      if (precision == Precision::kFp32) {
        EXPECT_THAT(fused.engines, AllOf(Not(IsEmpty()), Each(Not(TensorCoreEngine()))));
      } else {
        EXPECT_THAT(fused.engines, Contains(TensorCoreEngine()));
      }
    }
  }
}

TEST_F(WithoutCard, AStemAndADepthwiseLayerHaveEngines) {
  for (const Precision precision : {Precision::kTf32, Precision::kFp16, Precision::kBf16}) {
    EXPECT_THAT(Offers(Parse("conv{padding=same strides=2,2 bias "
                             "activation=relu}(f32[8,224,224,3], f32[7,7,3,64], f32[64])"),
                       precision)
                    .at("cudnn padded fused")
                    .engines,
                Contains(TensorCoreEngine()));
    EXPECT_THAT(Offers(Parse(Layer("conv{padding=same}(x, f32[3,3,1,128])")), precision)
                    .at("cudnn")
                    .engines,
                Not(IsEmpty()));
  }
}

TEST_F(WithoutCard, InFp32OnlyChannelsLastNeedsRoomToTranspose) {
  auto offers =
      Offers(Parse(Layer("conv{padding=same bias side bias_last activation=relu}(x, w, c, x)")),
             Precision::kFp32, /*channels_first=*/true);
  constexpr int64_t kImageBytes = int64_t{8} * 28 * 28 * 128 * 4;
  EXPECT_GT(offers["cudnn fused"].engines.at(0).workspace_bytes, 2 * kImageBytes);
  EXPECT_LT(offers["cudnn channels first fused"].engines.at(0).workspace_bytes, kImageBytes);
}

TEST_F(WithoutCard, AttentionHasAnEngineForEncodersAndDecoders) {
  for (const Precision precision : {Precision::kFp16, Precision::kBf16}) {
    for (const auto& [queries, keys, group] : {std::tuple(128, 128, 1), {13, 13, 3}, {1, 77, 3}}) {
      for (const char* scores : {"s", "add(s, mask)"}) {
        const cuda::EngineList list =
            Offers(AttentionOf(queries, keys, group, scores), precision).at("cudnn");
        EXPECT_THAT(list.engines, Contains(TensorCoreEngine()))
            << queries << scores << ::testing::PrintToString(list.failures);
      }
    }
  }
}

TEST_F(WithoutCard, AttentionsGradientAndTheForwardPassBeforeItHaveEngines) {
  for (const Precision precision : {Precision::kFp16, Precision::kBf16}) {
    for (const auto& [tokens, group] : {std::pair(128, 1), {197, 1}, {64, 3}}) {
      for (const char* scores : {"s", "add(s, mask)"}) {
        const auto offers =
            Offers(WithGradient(AttentionOf(tokens, tokens, group, scores)), precision);
        EXPECT_EQ(offers.size(), 2);
        for (const auto& [name, list] : offers)
          EXPECT_THAT(list.engines, Contains(TensorCoreEngine()))
              << name << tokens << scores << ::testing::PrintToString(list.failures);
      }
    }
  }
}

TEST_F(WithoutCard, NormsAndTheirGradientsHaveEngines) {
  const std::string given = "x = f32[8,128,768]; w = #f32[768];";
  for (const bool centers : {true, false}) {
    const std::string forward = absl::StrCat(
        given, "d = ", centers ? "sub(x, reduce_mean{keep_dims}(x, <-1>))" : "identity(x)",
        "; mul(div(d, sqrt(add(reduce_mean{keep_dims}(square(d), <-1>), 1e-5))), w)");
    std::array graphs = {
        Parse(forward), Parse(absl::StrFormat("%snorm_grad{centers=%v}(x, x, w)", given, centers))};
    ASSERT_TRUE(RunPipeline(graphs[0], {Target::kCpu, VectorDevice()}).ok());
    for (const Precision precision : {Precision::kFp32, Precision::kFp16, Precision::kBf16}) {
      for (const Graph& graph : graphs) {
        const auto offers = Offers(graph, precision);
        EXPECT_EQ(offers.empty(), centers && &graph == graphs.data());
        for (const auto& [name, list] : offers)
          EXPECT_THAT(list.engines, Not(IsEmpty()))
              << name << Expression(graph) << ::testing::PrintToString(list.failures);
      }
    }
  }
}

// The stub driver cannot load what NVRTC has made, so that failure is as far as a build gets.
TEST_F(WithoutCard, AttentionCompilesAndAFailureSaysWhy) {
  const cuda::EngineList list =
      Offers(AttentionOf(13, 13, 3, "add(s, mask)"), Precision::kFp16, false, /*compiles=*/true)
          .at("cudnn");
  EXPECT_THAT(list.failures, Contains(HasSubstr("cuLibraryLoadData")));
}

}  // namespace
}  // namespace grapnel::testing
