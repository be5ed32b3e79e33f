#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "optimizers/specialization/specialize.h"
#include "runtime/verification/compare.h"
#include "tests/cuda/emulated_gpu.h"
#include "tests/support/harness.h"
#include "tests/support/random_graphs.h"

// The GPU backend against the reference kernels: on the emulated card, and on a real one if the
// host has it.

namespace grapnel::testing {
namespace {

class OnGpu : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "Emulated") {
      gpu_ = emulated_ = std::make_shared<EmulatedGpu>();
      emulated_->separates_tensors = true;  // For AddressSanitizer.
      return;
    }
    absl::StatusOr<std::unique_ptr<cuda::Gpu>> card = cuda::OpenGpu();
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
class OwnKernels : public OnGpu {};
class Products : public OnGpu {};
auto Cards() { return ::testing::Values<std::string>("Emulated", "Card"); }
INSTANTIATE_TEST_SUITE_P(Gpu, OwnKernels, Cards(), [](const auto& info) { return info.param; });
INSTANTIATE_TEST_SUITE_P(Gpu, Products, Cards(), [](const auto& info) { return info.param; });

TEST_P(OwnKernels, Elementwise) {
  for (std::string_view name : AllNames<UnaryKind>()) {
    if (name != "not") Check(absl::StrCat(name, "{alpha=0.2}(mul(f32[1003], 6))"));
  }
  for (std::string_view name : AllNames<BinaryKind>()) {
    for (const char* shape : {"3,7,11", "", "3,1,11", "2,1,7,1"}) {
      if (name == "and" || name == "or" || name.starts_with("bit_") || name.starts_with("shift_"))
        continue;
      Check(absl::StrFormat("%s{alpha=0.2}(f32[3,7,11], round(mul(f32[%s], 4)))", name, shape));
    }
  }
  Check(R"(a = bool[5,3]; x = f32[5,3]; and(a, not(bool[3])); or(a, bool[]); select(a, x, f32[3]);
           select{broadcasts=false}(bool[5], x, neg(x)); add_n(x); add_n(x, x); add_n(x, neg(x), f32[5,3], x);
           cast(u8[9]); cast(a); cast(i32[4]); cast{to=f16}(x); cast(f16[7]); fill_like(x); fill_like{ones}(a);
           bias_add{layout=channels_first}(f32[2,3,4,5], f32[3]);
           affine{bias side scale side_scale activation=elu}(f32[5,8], f32[8], f32[5,8], f32[8], f32[]))");
}

TEST_P(OwnKernels, Reductions) {
  for (const char* kind : {"sum", "mean", "max", "min"}) {
    for (const char* axes : {"", "0", "1,2", "-1", "0,2", "1,3", "0,1,2,3"})
      Check(absl::StrFormat("reduce_%s(+f32[3,70,21,5], <%s>)", kind, axes));
  }
  Check(R"(x = f32[9,1003]; softmax(x); softmax{log}(x); bias_grad(x); reduce_prod(f32[4,5], <1>);
           reduce_all(bool[90,2], <1>); reduce_any(bool[2,90], <0>); bias_grad{layout=channels_first}(f32[2,3,4,5]);
           a = cross_entropy{sparse}(x, i64[9]); b = cross_entropy(f32[9,21], +f32[9,21]); a; a:1; b; b:1)");
}

TEST_P(OwnKernels, Movement) {
  Check(
      R"(x = f32[3,4,6,12]; transpose(x, <3,1,0,2>); concat(x, f32[3,4,0,12], f32[3,4,7,12], i32[]{-2}); pack{axis=2}(x, x);
           pad(x, i32[4,2]{0,1,2,0,1,3,0,2}, 1.5); pad(i8[4,5], i32[2,2]{1}); pad{mode=reflect}(i16[4,5], i32[2,2]{3,1,0,4});
           pad{mode=symmetric}(i64[4,5], i32[2,2]{4,1,2,5}); tile(x, <2,1,1,3>); broadcast_to(f64[5,1], <2,5,3>);
           strided_slice{end_mask=2}(x, <1,-1>, <3,0>, <1,-3>); depth_to_space(x); depth_to_space{inverse}(x);
           s = split{count=2 sized}(x, <5,-1>, i32[]{3}); s; s:1; u = unpack{count=3}(x); u:2; fill(<4,5>, 2); reshape(x, <-1>))");
}

TEST_P(OwnKernels, Windows) {
  for (int seed = 0; seed < 40; ++seed) {
    Draw draw(seed);
    Check(RandomMorphology(draw));
    Check(RandomPooling(draw));
  }
  Check(
      "x = f32[2,5,6,7,3]; p = pool{size=2,3,2 strides=1,2,2 dilations=1,1,1 padding=same}(x); p;"
      "pool_grad{size=2,3,2 strides=1,2,2 dilations=1,1,1 padding=same}(x, p, tanh(p))");
}

TEST_P(OwnKernels, BatchNormAndItsGradient) {
  for (int seed = 0; seed < 32; ++seed) {
    Draw draw(seed);
    Check(RandomBatchNorm(draw));
  }
}

TEST_P(OwnKernels, NanSurvivesActivationsAndMaxima) {
  Check(R"(x = mul(f32[1,4,4,4], f32[4]{nan,inf,-inf,1}); relu(x); relu6(x); max(x, 1); min(1, x);
           pool{size=2,2}(x); reduce_max(x, <3>); affine{bias activation=relu}(x, f32[4]))");
}

TEST_P(OwnKernels, ABadLabelNamesItsNodeAndSpoilsNoLaterRun) {
  const auto session =
      Session::Create(
          Parse("labels = i32[2]; loss = cross_entropy{sparse}(#f32[2,3], labels); loss"),
          {.backend = BackendKind::kCuda, .gpu = gpu_})
          .value();
  for (int run = 0; run < 2; ++run) {
    EXPECT_THAT(session->Run({{"labels", Tensor::Indices({0, 3})}}).status().message(),
                AllOf(HasSubstr("'loss'"), HasSubstr("outside 3 classes")));
    EXPECT_EQ(session->Run({{"labels", Tensor::Indices({0, 2})}}).status(), absl::OkStatus());
  }
}

TEST_P(Products, ConvolutionsAndBackprops) {
  for (int seed = 0; seed < Seeds(120); ++seed) {
    Draw draw(seed);
    VaryLibraries(seed);
    Check(RandomConv(draw).WithBackprops(draw));
  }
}

TEST_P(Products, Epilogues) {
  for (int seed = 0; seed < Seeds(150); ++seed) {
    Draw draw(seed);
    VaryLibraries(seed);
    Check(RandomConv(draw).WithEpilogue(draw));
  }
  if (!emulated_) return;
  EXPECT_THAT(algorithms_, ElementsAre("cudnn fused sound", "cudnn padded fused sound",
                                       "cudnn padded sound", "cudnn sound", "own kernel"));
}

TEST_P(Products, MatMuls) {
  for (int seed = 0; seed < Seeds(150); ++seed) {
    Draw draw(seed);
    VaryLibraries(seed);
    Check(RandomMatMul(draw));
  }
  VaryLibraries(1);
  algorithms_.clear();
  Check(
      "matmul{bias activation=relu}(f32[3,5,8], #f32[8,16], #f32[16]); "
      "matmul{bias side}(f32[5,8], #f32[8,16], #f32[16], f32[5,16]);"
      "matmul{bias activation=gelu_tanh}(f32[5,8], #f32[8,16], #f32[16]);"
      "matmul{transpose_a}(f32[3,8,5], f32[3,8,4]);"
      "matmul{transpose_b}(f32[5,8], f32[2,4,8])");
  if (!emulated_) return;
  EXPECT_THAT(algorithms_, ElementsAre("cublaslt fused sound", "cublaslt sound"));
}

// The direct kernel is right too, so only this shows that a card's libraries work at all.
TEST_P(Products, LargeOnesRunOnALibrary) {
  const std::string text = absl::StrFormat(
      "x = f32[%1$d,%2$d,%2$d,%3$d]; w = #f32[3,3,%3$d,%3$d]; conv{padding=same}(x, w);"
      "conv{padding=same bias activation=relu}(x, w, #f32[%3$d]);"
      "conv_backprop_input{padding=same}(<%1$d,%2$d,%2$d,%3$d>, w, x);"
      "conv_backprop_filter{padding=same}(x, <3,3,%3$d,%3$d>, x);"
      "matmul{bias}(f32[%4$d,%4$d], #f32[%4$d,%4$d], #f32[%4$d])",
      emulated_ ? 1 : 16, emulated_ ? 4 : 28, emulated_ ? 8 : 128, emulated_ ? 8 : 1024);
  for (const auto precision :
       {Precision::kFp32, Precision::kTf32, Precision::kFp16, Precision::kBf16}) {
    const auto session = Session::Create(
        Parse(text), {.backend = BackendKind::kCuda, .precision = precision, .gpu = gpu_});
    ASSERT_EQ(session.status(), absl::OkStatus());
    EXPECT_THAT((*session)->notes(), ElementsAre());
    for (const Session::Step& step : (*session)->steps())
      EXPECT_THAT(step.engine, HasSubstr(step.kernel)) << step.node->Label() << NameOf(precision);
  }
}

TEST_P(Products, HalfPrecisionKeepsStatisticsMasksAndCastsInFloat) {
  // One activation of about 300, whose square is beyond half precision.
  const std::string x = "x = matmul(+f32[1,2,8], f32[8,8]{300,0.1}); ";
  for (const std::string& text :
       {x + "d = sub(x, reduce_mean{keep_dims}(x, <2>));"
            "mul(d, rsqrt(reduce_mean{keep_dims}(square(d), <2>)))",
        x + "mul(x, rsqrt(reduce_mean{keep_dims}(mul(x, x), <2>)))", x + "log(exp(mul(x, 0.1)))",
        x + "softmax(add(x, mul(cast(bool[1,2,8]{1}), -1e12)))",
        x + "softmax(select(bool[1,2,8]{1}, -1e12, x))",
        std::string("softmax(matmul{side}(f32[1,2,8], #f32[8,8], f32[1,2,8]{-1e12}))"),
        std::string("sub(cast(i32[1,1,2]{4097,4099}), 4096)")})
    Check(Parse(text), text, 2e-2, Precision::kFp16);
}

TEST_P(Products, AMatrixProductNeverPassesThroughHalf) {
  const std::string text = "neg(matmul{bias}(f32[8,8]{200}, f32[8,8]{200}, f32[8]{0.5}))";
  Check(Parse(text), text, 1e-7, Precision::kFp16);
}

TEST_P(Products, TheFusedOpInEachTypeAndLayout) {
  int seed = 0;
  for (const auto& [type, tolerance] : {std::pair("f32", 2e-5), {"f16", 2e-3}, {"qi8", 0.0}}) {
    for (const auto& [layout, filter, attributes] :
         {std::tuple("channels_last", "hwio", "activation=relu"),
          {"channels_first", "oihw", "bias_last"},
          {"packed4", "packed4", ""}}) {
      VaryLibraries(++seed);
      Check(FusedInLayout(type, layout, filter, attributes), tolerance);
    }
  }
}

TEST_P(Products, ATrainingStepInEachPrecision) {
  // Smooth, since a rounding that flips a Relu mask would move the gradients far.
  constexpr std::string_view kStep = R"(
      x = f32[4,9,9,3]; w = f32[3,3,3,8]; v = f32[1,1,8,8]; g = +f32[8]; none = f32[0]; m = mul(f32[8,5], 0.3);
      a = conv{padding=same strides=2,2}(x, w); n = batch_norm{training}(a, g, g, none, none); r = tanh(n);
      b = add(conv(r, v), r); p = reduce_mean(b, <1,2>); loss = cross_entropy{sparse}(matmul(p, m), i32[4]);
      db = tile(reshape(div(matmul{transpose_b}(loss:1, m), 25), <4,1,1,8>), <1,5,5,1>);
      dn = batch_norm_grad{training}(tanh_grad(r, add(conv_backprop_input(<4,5,5,8>, v, db), db)), a, g, n:3, n:4);
      loss; dn:1; conv_backprop_filter(r, <1,1,8,8>, db); conv_backprop_filter{padding=same strides=2,2}(x, <3,3,3,8>, dn))";
  Graph graph = Parse(kStep);
  ASSERT_TRUE(RunPipeline(graph, {Target::kCuda, DataSheetGpu(Precision::kFp32)}).ok());
  for (const auto& [precision, tolerance] : {std::pair(Precision::kFp32, 5e-5),
                                             {Precision::kTf32, 5e-3},
                                             {Precision::kFp16, 5e-3},
                                             {Precision::kBf16, 5e-2}})
    Check(graph, NameOf(precision), tolerance, precision);
}

}  // namespace
}  // namespace grapnel::testing
