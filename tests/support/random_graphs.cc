#include "tests/support/random_graphs.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace grapnel::testing {
namespace {

std::string RandomStrides(Draw& draw) {
  return absl::StrFormat("strides=%d,%d padding=%s", draw.Between(1, 3), draw.Between(1, 2),
                         draw.Pick({"same", "valid"}));
}

}  // namespace

std::string List(const Ints& values) { return absl::StrJoin(values, ","); }

RandomConv::RandomConv(Draw& draw) {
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

std::string RandomConv::WithBackprops(Draw& draw) const {
  return absl::StrFormat(
      "x = f32[%1$s]; w = f32[%2$s]; dy = f32[%3$s]; y = conv{%4$s}(x, w); dx = "
      "conv_backprop_input{%4$s}(<%1$s>, w, dy);"
      "dw = conv_backprop_filter{%4$s bias_grad=%5$d}(x, <%2$s>, dy); y; dx; dw; dw:%5$d",
      List(x), List(w), List(y), window, draw.Chance(40));
}

std::string RandomConv::WithEpilogue(Draw& draw) const {
  const bool transposed = draw.Chance(35);
  const int64_t inputs = window.find("channels_first") != std::string::npos ? x[1] : x.back();
  const auto [attributes, operands] =
      RandomEpilogue(draw, transposed ? x : y, transposed ? inputs : channels);
  const std::string filter = absl::StrCat(draw.Pick({"#", ""}), "f32[", List(w), "]");
  return transposed ? absl::StrFormat("conv_backprop_input{%s %s}(<%s>, %s, f32[%s]%s)", window,
                                      attributes, List(x), filter, List(y), operands)
                    : absl::StrFormat("conv{%s %s}(f32[%s], %s%s)", window, attributes, List(x),
                                      filter, operands);
}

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

std::string RandomMatMul(Draw& draw) {
  const int64_t m = draw.Pick({1, 5, 33}), k = draw.Pick({1, 7, 40}), n = draw.Pick({1, 6, 65});
  const bool left = draw.Chance(40), right = draw.Chance(40), batched = draw.Chance(40);
  const auto [attributes, operands] =
      RandomEpilogue(draw, batched ? Ints{2, 3, m, n} : Ints{m, n}, n);
  return absl::StrFormat("matmul{transpose_a=%v transpose_b=%v %s}(f32[%s%s], %sf32[%s%s]%s)", left,
                         right, attributes, batched ? "2,1," : "",
                         List(left ? Ints{k, m} : Ints{m, k}), draw.Pick({"#", ""}),
                         batched ? "3," : "", List(right ? Ints{n, k} : Ints{k, n}), operands);
}

// Rounding makes ties.
std::string RandomMorphology(Draw& draw) {
  const int64_t channels = draw.Pick({1, 5, 16, 70}), rows = draw.Between(1, 3),
                columns = draw.Between(1, 4);
  const std::string rates = absl::StrFormat("%s dilations=%d,%d", RandomStrides(draw),
                                            draw.Between(1, 3), draw.Between(1, 2));
  return absl::StrFormat(
      R"(x = round(f32[%1$d,13,11,%2$d]); w = round(f32[%3$d,%4$d,%2$d]); y = dilation{%5$s}(x, w); dy = tanh(y);
         y; dilation_grad{%5$s}(x, w, dy); dilation_grad{%5$s of_filter}(x, w, dy); patches{%5$s size=%3$d,%4$d}(x))",
      draw.Between(1, 4), channels, rows, columns, rates);
}

std::string RandomPooling(Draw& draw) {
  const std::string pool =
      absl::StrFormat("%s size=%d,%d layout=%s", RandomStrides(draw), draw.Between(1, 3),
                      draw.Between(1, 4), draw.Pick({"channels_last", "channels_first"}));
  const std::string shape =
      absl::StrFormat("%d,13,11,%d", draw.Between(1, 4), draw.Pick({4, 8, 19, 73}));
  return absl::StrFormat(R"(x = round(f32[%1$s]); m = pool{%2$s}(x); a = pool{%2$s average}(x);
                            m; a; pool_grad{%2$s}(x, m, tanh(a)); pool_grad{%2$s average}(<%1$s>, a))",
                         shape, pool);
}

std::string RandomBatchNorm(Draw& draw) {
  const int64_t channels = draw.Pick({1, 7, 40});
  const bool first = draw.Chance(30), masks = draw.Chance(50);
  const std::string mode = absl::StrFormat("training=%v layout=%s", draw.Chance(60),
                                           first ? "channels_first" : "channels_last");
  const std::string image = first ? absl::StrFormat("f32[3,%d,17,13]", channels)
                                  : absl::StrFormat("f32[3,17,13,%d]", channels);
  return absl::StrFormat(
      R"(x = add(%1$s, 3); v = +f32[%2$d]; n = batch_norm{%3$s average_factor=0.1 side activation=relu}(x, v, v, v, v, neg(%1$s));
           g = batch_norm_grad{%3$s %4$s}(neg(%1$s), x, v, n:3, n:4%5$s); n; n:1; n:2; g; g:1; g:2; g:%6$d)",
      image, channels, mode, masks ? "relu emits_masked" : "", masks ? ", " + image : "",
      masks ? 5 : 0);
}

std::string RandomAwkwardValues(Draw& draw) {
  return draw.Pick<std::string>({"f32[6,8]", "f32[6,8]",
                                 absl::StrCat("select(greater(f32[6,8], 1.5), ",
                                              draw.Pick({"-9999", "-1e9", "1e20"}), ", f32[6,8])"),
                                 "add(mul(f32[6,8], f32[6,1]{0,1}), f32[6,1]{1000.1,0})",
                                 "mul(f32[6,8], f32[8]{1000,0.001,30,1})"});
}

std::string RandomSums(Draw& draw) {
  std::string y = RandomAwkwardValues(draw);
  if (draw.Chance(80)) y = absl::StrCat("matmul(", y, ", ", draw.Pick({"#", "#", ""}), "f32[8,8])");
  for (int64_t steps = draw.Between(1, 4); steps > 0; --steps) {
    const char* step = draw.Pick(
        {"add(Y, mul(sub(1, mask), -1e9))", "sub(Y, mul(10000, sub(1, mask)))",
         "add(add(mul(mask, 1e9), -1e9), Y)", "add(Y, SIDE)", "sub(SIDE, Y)", "add(Y, #f32[8])",
         "add(Y, f32[8])", "add(Y, 0.00000001)", "mul(Y, 0.3)", "mul(Y, -0.5)", "mul(Y, #f32[8])",
         "sub(add(Y, 12582912), 12582912)", "add(sub(Y, mul(mask, 100000)), 100000)",
         "batch_norm(Y, #f32[8], #f32[8], #f32[8], +f32[8])"});
    y = absl::StrReplaceAll(step, {{"Y", y}, {"SIDE", RandomAwkwardValues(draw)}});
  }
  return absl::StrCat("mask = f32[6,8]; ", draw.Pick({"identity", "relu", "softmax"}), "(", y, ")");
}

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

}  // namespace grapnel::testing
