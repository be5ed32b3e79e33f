#include <numeric>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tests/support/harness.h"

// Seeded property tests over every convolution geometry. A failure prints its graph.

namespace grapnel::testing {
namespace {

std::string List(const Ints& values) { return absl::StrJoin(values, ","); }

struct RandomConv {
  Ints x, w, y;
  int64_t channels = 0;
  std::string window;

  explicit RandomConv(Draw& draw) {
    const int64_t rank = draw.Pick({1, 2, 2, 2, 3}), groups = draw.Pick({1, 1, 2, 3, 17});
    const bool depthwise = groups > 1 && draw.Chance(50), channels_first = draw.Chance(30);
    const int64_t inputs = depthwise ? 1 : draw.Pick({1, 3, 8}),
                  outputs = draw.Pick({1, 2, depthwise ? 3 : 19});
    const std::string padding = draw.Pick({"valid", "same", "explicit"});
    Ints strides, dilations, pads;
    x = {draw.Between(1, 3)};
    for (int axis = 0; axis < rank; ++axis) {
      w.push_back(draw.Between(1, rank == 3 ? 2 : 4));
      strides.push_back(draw.Pick({1, 1, 2, 3}));
      dilations.push_back(draw.Pick({1, 1, 2, 3}));
      x.push_back((padding == "same" ? 1 : (w.back() - 1) * dilations.back() + 1) +
                  draw.Between(0, 12 / rank));
      if (padding == "explicit") pads.insert(pads.end(), {draw.Between(0, 4), draw.Between(0, 4)});
    }
    x.insert(channels_first ? x.begin() + 1 : x.end(), groups * inputs);
    w.insert(w.end(), {depthwise ? groups : inputs, depthwise ? outputs : groups * outputs});
    channels = groups * outputs;
    window = absl::StrFormat("strides=%s dilations=%s padding=%s pads=%s layout=%s filter=%s",
                             List(strides), List(dilations), padding, List(pads),
                             channels_first ? "channels_first" : "channels_last",
                             depthwise ? "depthwise" : "hwio");
    y = Parse(absl::StrFormat("y = conv{%s}(f32[%s], f32[%s]); y", window, List(x), List(w)))
            .Find("y")
            ->output()
            ->shape()
            .sizes();
  }
};

// The attributes and the operands of a random epilogue.
std::pair<std::string, std::string> RandomEpilogue(Draw& draw, const Ints& output,
                                                   int64_t channels) {
  std::string attributes = absl::StrCat(
      "alpha=0.3 activation=",
      draw.Pick({"none", "relu", "relu6", "leaky_relu", "elu", "sigmoid", "swish", "hard_swish"}));
  std::string operands;
  const auto add = [&](std::string_view attribute, const std::string& operand) {
    absl::StrAppend(&attributes, " ", attribute);
    absl::StrAppend(&operands, ", ", operand);
  };
  const bool side = draw.Chance(50);
  if (draw.Chance(60)) add("bias", absl::StrCat("#f32[", channels, "]"));
  if (side) add("side", absl::StrCat(draw.Pick({"neg", "identity"}), "(f32[", List(output), "])"));
  if (draw.Chance(25))
    add("scale", draw.Pick<std::string>({"f32[]", absl::StrCat("f32[", channels, "]")}));
  if (side && draw.Chance(50)) add("side_scale", draw.Pick({"-1.5", "f32[]"}));
  return {attributes, operands};
}

double Dot(const Tensor& a, const Tensor& b) {
  const std::vector<double> left = a.ToReals(), right = b.ToReals();
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

TEST(Convolution, BackpropsMatchTheReferenceAndAreAdjoints) {
  for (int seed = 0; seed < 250; ++seed) {
    Draw draw(seed);
    const RandomConv conv(draw);
    const std::string text = absl::StrFormat(
        "x = f32[%1$s]; w = f32[%2$s]; dy = f32[%3$s]; y = conv{%4$s}(x, w); dx = "
        "conv_backprop_input{%4$s}(<%1$s>, w, dy);"
        "dw = conv_backprop_filter{%4$s bias_grad=%5$d}(x, <%2$s>, dy); y; dx; dw; dw:%5$d",
        List(conv.x), List(conv.w), List(conv.y), conv.window, draw.Chance(40));
    const Graph graph = Parse(text);
    EXPECT_TRUE(SameResults(graph, graph, 2e-5, 1 + seed % 3)) << text;
    const TensorMap in = RandomFeeds(graph),
                    out = TryRun(graph, in, {BackendKind::kReference}).value();
    const double forward = Dot(out.at("y"), in.at("dy")),
                 slack = 1e-5 * (1 + std::sqrt(Dot(out.at("y"), out.at("y"))));
    EXPECT_NEAR(Dot(out.at("dx"), in.at("x")), forward, slack) << text;
    EXPECT_NEAR(Dot(out.at("dw"), in.at("w")), forward, slack) << text;
  }
}

TEST(Convolution, EpiloguesMatchTheReference) {
  for (int seed = 0; seed < 250; ++seed) {
    Draw draw(seed);
    const RandomConv conv(draw);
    const bool transposed = draw.Chance(35);
    const int64_t inputs =
        conv.window.find("channels_first") != std::string::npos ? conv.x[1] : conv.x.back();
    const auto [attributes, operands] =
        RandomEpilogue(draw, transposed ? conv.x : conv.y, transposed ? inputs : conv.channels);
    const std::string w = absl::StrCat(draw.Pick({"#", ""}), "f32[", List(conv.w), "]");
    const std::string text =
        transposed ? absl::StrFormat("conv_backprop_input{%s %s}(<%s>, %s, f32[%s]%s)", conv.window,
                                     attributes, List(conv.x), w, List(conv.y), operands)
                   : absl::StrFormat("conv{%s %s}(f32[%s], %s%s)", conv.window, attributes,
                                     List(conv.x), w, operands);
    const Graph graph = Parse(text);
    EXPECT_TRUE(SameResults(graph, graph)) << text;
    if (seed % 4 == 0) Optimize(text);
  }
}

// The same numbers in each layout, so that each is checked against channels last.
std::string FusedInLayout(std::string_view type, std::string_view layout, std::string_view filter,
                          std::string_view attributes) {
  const auto image = [&](const std::string& name, int channels) {
    if (layout == "channels_last") return name;
    if (layout == "channels_first") return "transpose(" + name + ", <0,3,1,2>)";
    return absl::StrFormat("transpose(reshape(%s, <2,5,6,%d,4>), <0,3,1,2,4>)", name, channels / 4);
  };
  const std::string w = filter == "hwio"   ? "w"
                        : filter == "oihw" ? "transpose(w, <3,2,0,1>)"
                                           : "transpose(reshape(w, <3,2,2,4,12>), <4,2,0,1,3>)";
  const std::string back = layout == "channels_last" ? "identity(c)"
                           : layout == "channels_first"
                               ? "transpose(c, <0,2,3,1>)"
                               : "reshape(transpose(c, <0,2,3,1,4>), <2,5,6,12>)";
  return absl::StrFormat(
      "x = %1$s[2,5,6,8]; w = #%1$s[3,2,8,12]; side = %1$s[2,5,6,12];"
      "c = conv{padding=same layout=%2$s filter=%3$s bias side scale side_scale lazy_side "
      "%4$s}(%5$s, %6$s, #f32[12], %7$s, 0.03125, 0.3);"
      "y = %8$s; y",
      type, layout, filter, attributes, image("x", 8), w, image("side", 12), back);
}

TEST(Convolution, TheFusedOpAgreesAcrossLayoutsAndTypes) {
  for (const auto& [type, tolerance] : {std::pair("f32", 1e-5), {"f16", 1e-3}, {"qi8", 0.0}}) {
    for (const char* attributes : {"", "activation=relu", "bias_last"}) {
      const Graph plain = Parse(FusedInLayout(type, "channels_last", "hwio", attributes));
      for (const char* layout : {"channels_last", "channels_first", "packed4"}) {
        for (const char* filter : {"hwio", "oihw", "packed4"}) {
          const std::string text = FusedInLayout(type, layout, filter, attributes);
          Graph graph = Parse(text);
          EXPECT_TRUE(SameResults(graph, plain, tolerance)) << text;
          EXPECT_TRUE(SameResults(plain, graph, tolerance)) << text;
          ASSERT_TRUE(RunPipeline(graph, {Target::kStandard, TestDevice()}).ok()) << text;
          EXPECT_TRUE(SameResults(graph, plain, tolerance)) << text;
        }
      }
    }
  }
}

TEST(MatMul, MatchesTheReference) {
  for (int seed = 0; seed < 80; ++seed) {
    Draw draw(seed);
    const int64_t m = draw.Pick({1, 5, 33}), k = draw.Pick({1, 7, 40}), n = draw.Pick({1, 6, 65});
    const bool left = draw.Chance(40), right = draw.Chance(40), batched = draw.Chance(40);
    const auto [attributes, operands] =
        RandomEpilogue(draw, batched ? Ints{2, 3, m, n} : Ints{m, n}, n);
    const std::string text = absl::StrFormat(
        "matmul{transpose_a=%v transpose_b=%v %s}(f32[%s%s], %sf32[%s%s]%s)", left, right,
        attributes, batched ? "2,1," : "", List(left ? Ints{k, m} : Ints{m, k}),
        draw.Pick({"#", ""}), batched ? "3," : "", List(right ? Ints{n, k} : Ints{k, n}), operands);
    const Graph graph = Parse(text);
    EXPECT_TRUE(SameResults(graph, graph)) << text;
  }
}

}  // namespace
}  // namespace grapnel::testing
