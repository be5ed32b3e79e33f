#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "tests/support/harness.h"

// Our own CPU kernels against the reference, once for each instruction set that this host has.

namespace grapnel::testing {
namespace {

class VectorKernels : public PerInstructionSet {
 protected:
  static void Check(const std::string& text) {
    const Graph graph = Parse(text);
    EXPECT_TRUE(SameResults(graph, graph, 2e-5, 3)) << text;
    const auto session = Session::Create(graph.Clone(), {}).value();
    for (const Session::Step& step : session->steps())
      EXPECT_NE(step.kernel.algorithm, "reference") << text;
  }
};
INSTANTIATE_TEST_SUITE_P(Targets, VectorKernels, ::testing::ValuesIn(PerInstructionSet::All()));

TEST_P(VectorKernels, UnaryFunctions) {
  for (std::string_view name : AllNames<UnaryKind>()) {
    if (name != "log" && name != "erf" && name != "not")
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

TEST_P(VectorKernels, Windows) {
  for (int seed = 0; seed < 40; ++seed) {
    Draw draw(seed);
    const int64_t channels = draw.Pick({1, 5, 16, 70}), rows = draw.Between(1, 3),
                  columns = draw.Between(1, 4);
    const std::string strides = absl::StrFormat("strides=%d,%d padding=%s", draw.Between(1, 3),
                                                draw.Between(1, 2), draw.Pick({"same", "valid"}));
    const std::string rates =
        absl::StrFormat("%s dilations=%d,%d", strides, draw.Between(1, 3), draw.Between(1, 2));
    const std::string pool = absl::StrFormat("%s size=%d,%d layout=%s", strides, rows, columns,
                                             draw.Pick({"channels_last", "channels_first"}));
    // Rounding makes ties.
    Check(absl::StrFormat(
        R"(x = round(f32[%1$d,13,11,%2$d]); w = round(f32[%3$d,%4$d,%2$d]); y = dilation{%5$s}(x, w); dy = tanh(y);
           y; dilation_grad{%5$s}(x, w, dy); dilation_grad{%5$s of_filter}(x, w, dy); patches{%5$s size=%3$d,%4$d}(x))",
        draw.Between(1, 4), channels, rows, columns, rates));
    const std::string shape = absl::StrFormat("%d,13,11,%d", draw.Between(1, 4), channels + 3);
    Check(absl::StrFormat(R"(x = round(f32[%1$s]); m = pool{%2$s}(x); a = pool{%2$s average}(x);
                             m; a; pool_grad{%2$s}(x, m, tanh(a)); pool_grad{%2$s average}(<%1$s>, a))",
                          shape, pool));
  }
}

TEST_P(VectorKernels, BatchNormAndItsGradient) {
  for (int seed = 0; seed < 32; ++seed) {
    Draw draw(seed);
    const int64_t channels = draw.Pick({1, 7, 40});
    const bool first = draw.Chance(30), masks = draw.Chance(50);
    const std::string mode = absl::StrFormat("training=%v layout=%s", draw.Chance(60),
                                             first ? "channels_first" : "channels_last");
    const std::string image = first ? absl::StrFormat("f32[3,%d,17,13]", channels)
                                    : absl::StrFormat("f32[3,17,13,%d]", channels);
    Check(absl::StrFormat(
        R"(x = add(%1$s, 3); v = +f32[%2$d]; n = batch_norm{%3$s average_factor=0.1 side activation=relu}(x, v, v, v, v, neg(%1$s));
           g = batch_norm_grad{%3$s %4$s}(neg(%1$s), x, v, n:3, n:4%5$s); n; n:1; n:2; g; g:1; g:2; g:%6$d)",
        image, channels, mode, masks ? "relu emits_masked" : "", masks ? ", " + image : "",
        masks ? 5 : 0));
  }
}

}  // namespace
}  // namespace grapnel::testing
