#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "tests/cuda/on_gpu.h"
#include "tests/support/random_graphs.h"

namespace grapnel::testing {
namespace {

class OwnKernels : public OnGpu {};
class Products : public OnGpu {};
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

TEST_P(OwnKernels, WideAccesses) {
  for (std::string_view name : AllNames<UnaryKind>()) {
    if (name != "not") Check(absl::StrCat(name, "{alpha=0.2}(mul(f32[1000], 6))"));
  }
  for (const char* shape : {"3,5,16", "", "16", "5,1", "3,1,16", "2,1,1,1"})
    Check(absl::StrFormat("x = f32[3,5,16]; y = f32[%s]; sub(x, y); div(y, x); less(x, y)", shape));
  Check(
      R"(x = f32[3,4,24]; add_n(x, neg(x), f32[3,4,24], x); transpose(x, <1,0,2>); cast{to=f16}(x);
           slice(x, <1,0,8>, <2,3,16>); slice(x, <1,0,4>, <2,3,16>); concat(x, f32[3,4,8], i32[]{2});
           concat(x, f32[3,4,4], i32[]{2}); mul(f32[4,6], f32[6]); not(bool[16]))");
}

// A warp or a block for each row, with one lane or several, and rows so long that they are split.
TEST_P(OwnKernels, TeamsOfEachSize) {
  for (const int length : {1, 16, 31, 257, 2048, 2056, 40001}) {
    Check(absl::StrFormat(
        "x = f32[3,%1$d]; softmax(x); softmax{log}(x); reduce_max(x, <1>); reduce_min(x, <1>);"
        "reduce_mean(+f32[3,%1$d], <1>); reduce_any(bool[2,%1$d], <1>)",
        length));
  }
  for (const char* shape : {"2,49,16", "1,1100,8", "2,1100,3", "1,17000,8"})
    Check(absl::StrFormat(
        "x = +f32[%s]; reduce_mean(x, <1>); reduce_max(neg(x), <1>); bias_grad(x)", shape));
}

TEST_P(OwnKernels, BatchNormFarFromZero) {
  for (const auto& [pixels, channels] :
       {std::pair("1,1,1", 8), {"2,5,7", 16}, {"3,31,29", 8}, {"2,17,19", 24}, {"5,9,11", 88}}) {
    const std::string shape = absl::StrCat(pixels, ",", channels);
    Check(absl::StrFormat("x = add(f32[%1$s], 100); g = +f32[%2$d]; n = batch_norm{training "
                          "activation=relu}(x, g, g, f32[0], f32[0]);"
                          "n; n:1; n:2; d = batch_norm_grad{training}(+f32[%1$s], f32[%1$s], g, g, "
                          "g); d; d:1; d:2",
                          shape, channels),
          1e-4);
  }
}

// So large that a thread takes several groups of lanes, and the last threads one fewer.
TEST_P(OwnKernels, BatchNormInSweeps) {
  Check(R"(x = f32[1,211,209,24]; g = +f32[24];
           batch_norm{training side activation=relu}(x, g, g, f32[0], f32[0], x);
           batch_norm_grad{training}(x, x, g, g, g))",
        1e-4);
}

TEST_P(OwnKernels, WideWindowsPadsAndCopies) {
  Check(R"(x = f32[2,7,6,16]; p = pool{size=3,3 strides=2,2 padding=same}(x); p;
           pool_grad{size=3,3 strides=2,2 padding=same}(x, p, tanh(p)); pool{size=2,3 average padding=same}(x);
           pad(f32[2,5,3], i32[3,2]{0,0,1,2,2,3}); pad(x, i32[4,2]{0,0,1,2,3,0,0,0});
           concat(x, x, f32[2,7,6,8], x, f32[2,7,6,0], x, i32[]{3}); s = split{count=2}(i32[]{3}, x); s; s:1)");
}

TEST_P(OwnKernels, IndicesAndMasks) {
  for (const char* kind :
       {"add", "sub", "mul", "div", "floor_div", "floor_mod", "max", "min", "equal", "not_equal",
        "less", "less_equal", "greater", "greater_equal"}) {
    Check(
        absl::StrFormat("%1$s(i32[5,1]{-7,7,0,2147483647,-2147483648}, i32[5]{-1,2,-2,7,16777217});"
                        "%1$s(i64[2]{16777217,-9007199254740993}, i64[]{16777216})",
                        kind),
        0);
  }
  Check(
      R"(x = f32[3,4,5]; gather(x, i32[2,3], i32[]{1}); gather{wraps}(i64[4,3], i64[3]{-1,0,-4}, i32[]{0});
           gather{batch_dims=1}(x, i32[3,2], i32[]{2}); gather(u8[3], i32[]{2}, i32[]{0});
           gather_elements{axis=1}(x, i64[2,2,5]{-1,3,0,2,1}); m = i64[2,7,3]; cumulative_sum(m, i32[]{1});
           cumulative_sum{exclusive reverse}(m, i32[]{-1}); cast{to=bool}(m); cast{to=bool}(f32[3]{0,nan,0.1});
           cast{to=i32}(i64[2]{4294967299,-1}); cast{to=i64}(bool[9]))",
      0);
}

TEST_P(OwnKernels, ABadIndexOrDivisorNamesItsNode) {
  const auto session =
      Session::Create(
          Parse("i = i32[1]; q = div(i32[]{4}, i); g = gather(#f32[3], q, i32[]{0}); g"),
          {.backend = BackendKind::kCuda, .gpu = gpu_})
          .value();
  const auto run = [&](int64_t i) { return session->Run({{"i", Tensor::Indices({i})}}).status(); };
  EXPECT_THAT(run(0).message(), AllOf(HasSubstr("'q'"), HasSubstr("divided by zero")));
  for (const int64_t i : {1, -4})
    EXPECT_THAT(run(i).message(), AllOf(HasSubstr("'g'"), HasSubstr("outside an axis of 3")));
  EXPECT_EQ(run(2), absl::OkStatus());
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

TEST_P(Products, AStretchOfConvolutionsInFp32StaysChannelsFirst) {
  for (int seed = 0; seed < Seeds(10); ++seed) {
    VaryLibraries(seed);
    Check(R"(a = conv{padding=same bias activation=relu}(f32[2,8,8,3], #f32[3,3,3,6], #f32[6]);
             b = conv{padding=same strides=2,2 bias activation=tanh}(a, #f32[3,3,6,5], #f32[5]);
             c = conv{bias scale activation=hard_swish}(b, #f32[1,1,5,5], #f32[5], #f32[5]);
             d = conv{padding=same bias side activation=relu}(c, f32[2,2,5,5], #f32[5], b);
             e = conv{bias activation=elu}(d, #f32[2,2,5,4], #f32[4]);
             f = conv{side}(e, #f32[1,1,4,4], f32[2,3,3,4]); g = conv(f, #f32[1,1,4,4]); conv(g, #f32[1,1,4,7]))");
  }
  if (!emulated_) return;
  EXPECT_THAT(algorithms_, ::testing::IsSupersetOf(
                               {"cudnn channels first fused sound", "cudnn channels first sound",
                                "cudnn channels first padded sound", "own kernel"}));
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
      "matmul{bias side}(f32[9,8], #f32[8,16], #f32[16], f32[9,16]);"
      "matmul{bias activation=gelu_tanh}(f32[9,8], #f32[8,16], #f32[16]);"
      "matmul{transpose_a}(f32[3,8,5], f32[3,8,4]);"
      "matmul{transpose_b}(f32[5,8], f32[2,4,8])");
  if (!emulated_) return;
  EXPECT_THAT(algorithms_, ElementsAre("cublaslt fused sound", "cublaslt sound"));
}

TEST_P(Products, CudnnFusesTheActivationsThatCublasLtLacks) {
  const std::string text = "matmul{bias activation=gelu}(f32[2,40,32], #f32[32,64], #f32[64])";
  Check(Parse(text), text, 1e-2, Precision::kFp16);
  if (!emulated_) return;
  EXPECT_THAT(algorithms_, ElementsAre("cudnn fused sound"));
}

// The direct kernel is right too, so only this shows that a card's libraries work at all.
TEST_P(Products, LargeOnesRunOnALibrary) {
  const std::string text = absl::StrFormat(
      "x = f32[%1$d,%2$d,%2$d,%3$d]; w = #f32[3,3,%3$d,%3$d]; conv{padding=same}(x, w);"
      "conv{padding=same bias activation=relu}(x, w, #f32[%3$d]);"
      "conv_backprop_input{padding=same}(<%1$d,%2$d,%2$d,%3$d>, w, x);"
      "conv_backprop_filter{padding=same}(x, <3,3,%3$d,%3$d>, x);"
      "matmul{bias}(f32[%4$d,%4$d], #f32[%4$d,%4$d], #f32[%4$d])",
      emulated_ ? 1 : 16, emulated_ ? 4 : 28, emulated_ ? 8 : 128, emulated_ ? 16 : 1024);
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

// Adding 1.5 * 2^23 rounds a float to a whole number, which shows the order.
TEST_P(Products, ABiasThatMayBeLargeIsAddedBeforeTheSideInput) {
  VaryLibraries(1);
  for (const std::string bias : {"f32[8]{12582912}", "add(f32[8]{12582912}, mul(f32[8], 0))"}) {
    // The sums are 2.4. With the bias they round to 2, and after the side input they would to 3.
    Check("sub(matmul{bias side}(f32[16,8]{0.3}, f32[8,8]{1}, " + bias +
          ", f32[16,8]{0.3}), 12582912)");
    Check("sub(conv{bias side}(f32[1,4,4,8]{0.3}, f32[1,1,8,8]{1}, " + bias +
          ", f32[1,4,4,8]{0.3}), 12582912)");
  }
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
