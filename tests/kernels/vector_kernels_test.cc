#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "tests/support/random_graphs.h"

// Our own CPU kernels against the reference, once for each instruction set that this host has.

namespace grapnel::testing {
namespace {

class VectorKernels : public PerInstructionSet {
 protected:
  static void Check(const std::string& text) {
    const Graph graph = Parse(text);
    EXPECT_TRUE(SameResults(graph, graph, 2e-5, 3)) << text;
    const auto session = Session::Create(graph.Clone(), {}).value();
    for (const Session::Step& step : session->steps()) EXPECT_NE(step.kernel, "reference") << text;
  }
};
INSTANTIATE_TEST_SUITE_P(Targets, VectorKernels, ::testing::ValuesIn(PerInstructionSet::All()));

TEST_P(VectorKernels, Gather) {
  Check("gather(f32[5,3000], i32[2,3]{4,0,2,2,1,3}, i32[]{0})");
  Check("gather{wraps}(i64[2,4,3], i64[3]{-4,3,-1}, i32[]{-2})");
  Check("gather_nd(f32[4,3,9000], i64[3,2]{3,0,-4,2,1,-1})");
  Check("gather_nd{batch_dims=1}(less(f32[2,3,4], 0), i32[2,2,1]{2,0,-1,1})");
  for (const char* text :
       {"gather_nd(f32[9,5], i64[1,2]{8,5})", "gather(f32[5], i32[1]{-1}, i32[]{0})",
        "gather{wraps}(f32[5], i64[1]{5}, i32[]{0})"}) {
    const Graph graph = Parse(text);
    EXPECT_THAT(TryRun(graph, RandomFeeds(graph), {}).status().message(),
                HasSubstr("is outside an axis of 5"));
  }
}

TEST_P(VectorKernels, IndexArithmeticWrapsAsTheReferenceDoes) {
  for (const std::string type : {"i32", "i64"}) {
    const std::string lowest = type == "i32" ? "-2147483648" : "-9223372036854775808";
    const std::string a = absl::StrCat("a = ", type, "[5]{-7,0,9,2147483647,", lowest, "}; ");
    for (const char* name : {"neg", "abs", "cast{to=i32}", "cast{to=i64}"})
      Check(absl::StrCat(a, name, "(a)"));
    for (const char* name : {"mul", "min", "max"})
      Check(absl::StrCat(a, name, "(a, ", type, "[3,1]{-3,0,8})"));
    Check(absl::StrCat("cast{to=", type, "}(f32[7]{-2.7,0.9,3.5,3e9,-1e30,inf,nan})"));
    Check(absl::StrCat("cast{to=", type, "}(less(f32[20011], 0))"));
  }
  Check("log(abs(f32[20011]))");
}

TEST_P(VectorKernels, PowersAndRunningSums) {
  Check("pow(abs(f32[3,7001]), f32[7001])");
  Check("pow(f32[6,1]{-2,0,1,0.5,inf,nan}, f32[5]{-1,0,0.5,3,inf})");
  for (const char* form : {"", "exclusive", "reverse", "exclusive reverse"}) {
    for (const char* x : {"f32[3,50,201]", "i32[2,3,1]{2147483647,5,-1,0,7,-9}", "i64[2,4,3]"}) {
      for (const int axis : {0, 1, -1})
        Check(absl::StrCat("cumulative_sum{", form, "}(", x, ", i32[]{", axis, "})"));
    }
  }
}

TEST_P(VectorKernels, Resize) {
  for (const char* sampling : {"nearest", "linear", "cubic"})
    Check(absl::StrCat("interpolate{sampling=", sampling, "}(f32[2,5,7,19], i64[4]{2,11,4,19})"));
  for (const char* sampling : {"", "bilinear"}) {
    for (const char* alignment : {"", " align_corners", " half_pixel_centers"}) {
      for (const char* operands : {"(f32[2,9,7,37], <20,13>)", "(f32[1,8,11,3], <1,4>)"})
        Check(absl::StrCat("resize{", sampling, alignment, "}", operands));
    }
  }
}

TEST_P(VectorKernels, RecurrentLayers) {
  for (const char* form : {"", "reverse", "gate_slope=0.2", "lengths", "lengths reverse"}) {
    const char* lengths = *form == 'l' ? ", i32[3]{5,0,2}" : "";
    Check(absl::StrFormat(
        "h = f32[3,21]; recurrent{%1$s}(f32[5,3,84], #f32[21,84], h, f32[3,21]%2$s);"
        "recurrent{cell=rnn %1$s}(f32[5,3,21], f32[21,21], h%2$s);"
        "x = f32[5,3,63]; w = #f32[21,42]; u = #f32[21,21]; recurrent{cell=gru %1$s}(x, w, h, u, "
        "#f32[21]%2$s);"
        "recurrent{cell=gru resets_product %1$s}(x, w, h, u, #f32[21]%2$s)",
        form, lengths));
  }
}

TEST_P(VectorKernels, UnaryFunctions) {
  for (std::string_view name : AllNames<UnaryKind>()) {
    if (name != "erf" && Properties(*EnumNamed<UnaryKind>(name)).lowering != Lowering::kScalarLoop)
      Check(absl::StrCat(name, "{alpha=0.2}(mul(f32[20011], 6))"));
  }
}

TEST_P(VectorKernels, BinaryFunctionsBroadcast) {
  for (const char* name :
       {"add", "sub", "mul", "div", "max", "min", "squared_difference", "mul_no_nan", "div_no_nan",
        "relu_grad", "relu6_grad", "leaky_relu_grad", "elu_grad", "sigmoid_grad", "tanh_grad"}) {
    for (const char* shape : {"3,70,101", "", "101", "3,1,101", "70,1", "2,1,1,1"}) {
      Check(absl::StrFormat(
          "a = f32[3,70,101]; b = round(mul(f32[%2$s], 4)); %1$s{alpha=0.2}(a, b); %1$s(b, a)",
          name, shape));
    }
  }
  Check(
      "a = neg(f32[30001]); add_n(a, f32[30001], f32[30001]); "
      "bias_add{layout=channels_first}(f32[2,3,4,5], f32[3])");
}

TEST_P(VectorKernels, Reductions) {
  for (const char* kind : {"sum", "mean", "max", "min"}) {
    for (const char* axes : {"", "0", "1,2", "-1", "0,1,2", "0,1,2,3"})
      Check(absl::StrFormat("reduce_%s(+f32[3,40,21,19], <%s>)", kind, axes));
  }
  Check(
      "x = f32[9,1003]; softmax(x); softmax{log}(x); bias_grad(x); "
      "bias_grad{layout=channels_first}(f32[2,3,4,5])");
  Check(
      "a = cross_entropy{sparse}(f32[9,1003], i64[9]); b = cross_entropy(f32[9,21], +f32[9,21]); "
      "a; a:1; b; b:1");
}

TEST_P(VectorKernels, Movement) {
  Check(
      R"(x = f32[3,40,20,12]; transpose(x, <3,1,0,2>); concat(x, f32[3,40,0,12], f32[3,40,7,12], i32[]{-2}); pack{axis=2}(x, x);
           pad(x, i32[4,2]{0,1,2,0,1,3,0,2}, 1.5); pad(i8[4,5], i32[2,2]{1}); tile(x, <2,1,1,3>); broadcast_to(f64[5,1], <2,5,3>);
           strided_slice{end_mask=2}(x, <1,-1>, <3,0>, <1,-3>); depth_to_space(x); depth_to_space{inverse}(x);
           s = split{count=2 sized}(x, <5,-1>, i32[]{3}); s; s:1; u = unpack{count=3}(x); u:2; fill(<4,5>, 2))");
}

TEST_P(VectorKernels, TransposesOfAFewChannels) {
  for (const int channels : {2, 3, 4, 5, 35}) {
    for (const int pixels : {8, 9, 341, 1027})
      Check(absl::StrFormat("transpose(f32[2,%d,%d], <0,2,1>)", channels, pixels));
  }
  Check("transpose(f32[3,2,50], <2,1,0>)");
}

TEST_P(VectorKernels, LocalResponseNorm) {
  for (const int radius : {0, 2, 90}) {
    for (const int channels : {1, 5, 70})
      Check(absl::StrFormat("lrn{radius=%d bias=2 alpha=0.3 beta=0.75}(f32[2,20,9,%d])", radius,
                            channels));
  }
  Check("lrn{radius=1}(f32[1,1,1,9]{1,nan,2,3,4,5,inf,6,-0})");
}

TEST_P(VectorKernels, Windows) {
  for (int seed = 0; seed < 40; ++seed) {
    Draw draw(seed);
    Check(RandomMorphology(draw));
    Check(RandomPooling(draw));
  }
}

TEST_P(VectorKernels, BatchNormAndItsGradient) {
  for (int seed = 0; seed < 32; ++seed) {
    Draw draw(seed);
    Check(RandomBatchNorm(draw));
  }
}

TEST(Sums, OfAFewLongRowsMatchTheReference) {
  const Graph graph = Parse("x = f32[2,3,2100]; reduce_sum(x, <1>); reduce_mean(x, <0,1>)");
  EXPECT_TRUE(SameResults(graph, graph, 1e-6));
}

}  // namespace
}  // namespace grapnel::testing
