#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/enum_names.h"
#include "graph/step.h"
#include "optimizers/pipeline.h"
#include "optimizers/training/derive.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"
#include "tests/support/text_graph.h"

namespace grapnel::testing {
namespace {

std::vector<std::string> NamesOfOutputs(const Graph& graph, Part part) {
  std::vector<std::string> names;
  for (const Node* output : graph.NodesOf<op::Output>()) {
    if (PartOf(*output) == part) names.push_back(output->As<op::Output>()->tensor);
  }
  return names;
}

// Holds each weight's gradient to central differences, along a few random directions. The case is
// run in doubles, on the reference kernels.
void ExpectRightGradients(std::string_view text, double distance_tried = 1e-6) {
  SCOPED_TRACE(text);
  const Graph forward = Parse(absl::StrReplaceAll(text, {{"#[", "#f64["}, {"+[", "+f64["}}));
  const absl::StatusOr<Graph> step = DeriveStep(forward, {}, {});
  ASSERT_EQ(step.status(), absl::OkStatus());
  const auto run = [&](const TensorMap& feeds) {
    return TryRun(*step, feeds, {BackendKind::kReference}).value();
  };
  Draw draw(1);
  const auto noise = [&](const Tensor& like) {
    std::vector<double> values(like.elements());
    for (double& value : values) value = static_cast<double>(draw.Between(-1000, 1000)) / 1000;
    return Tensor::FromReals(like.dtype(), like.dims(), values);
  };
  const auto dot = [](const Tensor& a, const Tensor& b) {
    const std::vector<double> first = a.ToReals(), second = b.ToReals();
    return std::inner_product(first.begin(), first.end(), second.begin(), 0.0);
  };
  TensorMap feeds = RandomFeeds(forward);
  const TensorMap plain = run(feeds);
  const std::vector<std::string> outputs = NamesOfOutputs(*step, Part::kData);
  for (const std::string& name : outputs) feeds[name + ".grad"] = noise(plain.at(name));
  const TensorMap derived = run(feeds);
  for (const Node* input : step->NodesOf<op::Input>()) {
    if (PartOf(*input) != Part::kWeight) continue;
    const std::string& name = input->As<op::Input>()->tensor;
    const Tensor &stored = *input->input(0)->facts.constant, direction = noise(stored);
    const auto loss = [&](double distance) {
      std::vector<double> moved = stored.ToReals(), along = direction.ToReals();
      for (size_t i = 0; i < moved.size(); ++i) moved[i] += distance * along[i];
      TensorMap near = feeds;
      near[name] = Tensor::FromReals(stored.dtype(), stored.dims(), moved);
      const TensorMap results = run(near);
      double total = 0;
      for (const std::string& output : outputs)
        total += dot(results.at(output), feeds.at(output + ".grad"));
      return total;
    };
    const double slope = (loss(distance_tried) - loss(-distance_tried)) / (2 * distance_tried);
    EXPECT_NEAR(dot(derived.at(name + ".grad"), direction), slope, 1e-5 * (1 + std::abs(slope)))
        << name;
  }
}

TEST(Gradients, OfEveryFunction) {
  for (const std::string_view kind : AllNames<UnaryKind>()) {
    const bool needs_positive =
        absl::StrContains(" sqrt rsqrt log reciprocal ", absl::StrCat(" ", kind, " "));
    const bool stays_in_one =
        absl::StrContains(" asin acos atanh log1p tan ", absl::StrCat(" ", kind, " "));
    if (kind == "none" || kind == "not") continue;
    ExpectRightGradients(absl::StrCat(kind, "{alpha=0.3}(",
                                      needs_positive    ? "+[2,9]"
                                      : stays_in_one    ? "#[2,9]"
                                      : kind == "acosh" ? "exp(+[2,9])"
                                                        : "mul(#[4,9], f64[]{7})",
                                      ")"));
  }
  for (const char* kind : {"add", "sub", "mul", "div", "pow", "max", "min", "squared_difference",
                           "mul_no_nan", "div_no_nan", "floor_mod", "floor_div"})
    ExpectRightGradients(absl::StrCat(kind, "(+[2,1,4], +[3,1])"));
}

TEST(Gradients, OfReductions) {
  for (const char* kind : {"sum", "mean", "max", "min", "prod"}) {
    ExpectRightGradients(absl::StrCat("reduce_", kind, "(#[2,3,4], <0,-1>)"));
    ExpectRightGradients(absl::StrCat("reduce_", kind, "{keep_dims}(#[2,3,4], <1>)"));
  }
  for (const char* text :
       {"reduce_prod(f64[2,3]{0,2,3,0,0,4}, <1>)", "softmax(#[3,5])", "softmax{log}(#[3,5])",
        "top_k(#[3,5], i64[1]{2})", "cumulative_sum{exclusive}(#[3,5], i32[]{1})",
        "cross_entropy{sparse}(#[2,3], i32[2]{2,0})", "cross_entropy(#[2,3], softmax(#[2,3]))",
        "add_n(#[3], #[3], #[3])", "bias_add{layout=channels_first}(#[2,3,2], #[3])",
        "select(bool[2,1]{1,0}, #[3], #[2,3])",
        "select{broadcasts=false}(bool[2]{1,0}, #[2,3], #[2,3])"})
    ExpectRightGradients(text);
}

TEST(Gradients, OfMovement) {
  for (const char* text : {"reshape(#[2,6], <3,4>)",
                           "squeeze(#[1,3])",
                           "expand_dims(#[3], i32[]{0})",
                           "transpose(#[2,3,4], <2,0,1>)",
                           "concat(#[2,3], #[2,1], i32[]{-1})",
                           "pack{axis=1}(#[2], #[2])",
                           "u = unpack{count=3}(#[3,2]); u:1",
                           "s = split{count=2}(i32[]{1}, #[2,4]); s:1",
                           "slice(#[4,5], <1,2>, <2,-1>)",
                           "strided_slice(#[4,5], <3,0>, <0,5>, <-2,2>)",
                           "strided_slice{shrink_mask=1}(#[4,5], <2,1>, <3,4>, <1,1>)",
                           "gather(#[3,4,2], i32[2,2]{1,3,1,0}, i32[]{1})",
                           "gather{wraps}(#[3,4], i32[]{-1}, i32[]{0})",
                           "gather{batch_dims=1}(#[2,4], i32[2,2]{1,1,0,3}, i32[]{1})",
                           "gather_elements{axis=1}(#[2,3], i64[2,2]{2,2,0,1})",
                           "gather_nd(#[3,2], i64[2,1]{2,2})",
                           "scatter_nd(#[3,2], i64[1,1]{1}, #[1,2])",
                           "scatter_elements{combiner=add}(#[3], i64[2]{1,1}, #[2])",
                           "tile(#[2,2], <2,3>)",
                           "broadcast_to(#[2,1], <3,2,4>)",
                           "fill(<3>, reshape(#[1], <>))",
                           "pad(#[2,3], i32[2,2]{1,0,2,1})",
                           "pad{mode=reflect}(#[2,3], i32[2,2]{1,0,2,1})",
                           "depth_to_space(#[1,2,2,4])",
                           "space_to_batch(#[1,3,3,1], <2,2>, i32[2,2]{1,0,0,1})",
                           "batch_to_space(#[4,2,2,1], <2,2>, i32[2,2]{0,1,0,0})",
                           "patches{size=2,2 padding=same}(#[1,3,3,2])",
                           "interpolate{sampling=linear}(#[1,3,2,2], i64[4]{1,5,3,2})"})
    ExpectRightGradients(text);
  // Its result is in f32, whose rounding would drown a small step. It is linear, so any will do.
  ExpectRightGradients("resize{bilinear half_pixel_centers}(#[1,3,2,2], <5,3>)", 1);
}

TEST(Gradients, OfLayers) {
  for (const char* text :
       {"matmul(#[2,3,4], #[4,5])", "matmul{transpose_b}(#[2,3,4], #[5,4])",
        "matmul{transpose_a transpose_b}(#[2,1,4,3], #[3,5,4])",
        "conv{strides=2,1 padding=same}(#[2,5,4,4], #[3,2,2,6])",
        "conv{filter=depthwise dilations=2,1}(#[1,5,4,2], #[2,2,2,2])",
        R"(conv{filter=oihw layout=channels_first padding=explicit pads=1,0,0,1}(
               #[1,2,4,4], #[3,2,2,2]))",
        "conv_backprop_input{strides=2,2}(<1,4,4,2>, #[2,2,2,3], #[1,2,2,3])",
        "pool{size=2,2 padding=same}(#[1,3,3,2])",
        "pool{average size=2,2 strides=2,2 padding=same}(#[1,3,3,2])",
        "dilation(#[1,3,3,2], #[2,2,2])", "lrn{radius=1}(#[1,2,2,4])",
        "batch_norm(#[2,2,2,3], #[3], #[3], #[3], +[3])",
        "x = #[2,2,2,3]; m = reduce_mean(x, <0,1,2>); batch_norm(x, #[3], #[3], m, exp(m))",
        "batch_norm{training layout=channels_first}(#[2,3,2,2], #[3], #[3], #[3], +[3])",
        "w = #[5,3]; matmul{transpose_b}(gather(w, i32[2]{4,1}, i32[]{0}), w)",
        "mul(add(f64[?,?], #[1,1]), tanh(mul(f64[?,1], #[1])))"})
    ExpectRightGradients(text);
}

// The fused kernels against the plain ops' gradients, which the tests above hold to differences.
TEST(Gradients, OfFusedNormsAndAttentionAreThoseOfTheirSteps) {
  for (const char* scores : {"S", "add(S, f32[2,1,1,50])", "select(bool[50,50], S, -1e30)"}) {
    const std::string text = absl::StrReplaceAll(
        "x = f32[2,50,16]; h = matmul(x, #f32[16,16]); d = sub(h, reduce_mean{keep_dims}(h, <-1>));"
        "n = add(mul(mul(d, rsqrt(add(reduce_mean{keep_dims}(square(d), <-1>), 0.001))), "
        "+f32[16]), #f32[16]);"
        "qs = HEADS; ks = HEADS; vs = HEADS; y = transpose(matmul(softmax(SCORES), vs), "
        "<0,2,1,3>); y",
        {{"HEADS", "transpose(reshape(matmul(n, #f32[16,14]), <2,50,2,7>), <0,2,1,3>)"},
         {"SCORES",
          absl::StrReplaceAll(scores, {{"S", "mul(matmul{transpose_b}(qs, ks), 0.05)"}})}});
    const Graph forward = Parse(text), fused = DeriveStep(forward, {}, {}).value();
    Graph plain = DeriveStep(forward, {}, {.fuses_attention = false}).value();
    EXPECT_THAT(KernelsOf(Specialize(fused, {}, {}).value(), {}),
                ::testing::Contains("attention gradient"));
    EXPECT_EQ(fused.NodesOf<op::NormGrad>().size(), 1);
    TensorMap feeds = RandomFeeds(forward);
    feeds["y.grad"] = RandomFeeds(Parse("g = f32[2,50,2,7]; g")).at("g");
    const TensorMap wanted = TryRun(plain, feeds, {BackendKind::kReference}).value();
    for (const BackendKind backend : {BackendKind::kCpu, BackendKind::kReference}) {
      const TensorMap results = TryRun(fused, feeds, {backend, 2}).value();
      for (const auto& [name, got] : results)
        EXPECT_LT(Compare(got, wanted.at(name)).error, 5e-5) << name << " of " << scores;
    }
  }
}

constexpr std::string_view kTwoLayers =
    "x = f32[?,4]; first = #f32[4,8]; second = #f32[8,2]; y = matmul(relu(matmul(x, first)), "
    "second); y";

TEST(TrainingStep, ShrinksWithWhatIsFrozen) {
  const Graph forward = Parse(kTwoLayers), whole = DeriveStep(forward, {}, {}).value();
  const Graph tuned = DeriveStep(forward, {}, {.frozen = {"f*t"}}).value();
  EXPECT_THAT(NamesOfOutputs(whole, Part::kGradient), ElementsAre("first.grad", "second.grad"));
  EXPECT_THAT(NamesOfOutputs(tuned, Part::kGradient), ElementsAre("second.grad"));
  EXPECT_EQ(whole.NodesOf<op::MatMul>().size(), 5);
  EXPECT_EQ(tuned.NodesOf<op::MatMul>().size(), 3);
}

TEST(TrainingStep, SaysWhatIsInTheWay) {
  const auto error = [](std::string_view text, const TrainingOptions& options = {}) {
    return std::string(DeriveStep(Parse(text), {}, options).status().message());
  };
  EXPECT_THAT(error(kTwoLayers, {{"third"}}),
              HasSubstr("no weight's name matches 'third'; they are named like 'first'"));
  EXPECT_THAT(error(kTwoLayers, {{"*"}}), HasSubstr("all are frozen"));
  EXPECT_THAT(error("relu(f32[3])"), HasSubstr("no weights to train"));
  EXPECT_THAT(error("det = determinant(#f32[2,2]); det"),
              HasSubstr("node 'det' (determinant): it has no gradient"));
  EXPECT_THAT(error("mul(f32[2], identity{stops_gradient}(#f32[2]))"),
              HasSubstr("no weights to train"));
}

TEST(TrainingStep, StartsFromTheLossAlone) {
  const auto seeds = [](std::string_view outputs, const TrainingOptions& options = {}) {
    const Graph step = DeriveStep(Parse(absl::StrCat("y = mul(f32[1,3], #f32[3]); z = exp(y);"
                                                     "loss = reduce_sum(y, <0,1>);"
                                                     "row = reduce_sum(y, <1>);",
                                                     outputs)),
                                  {}, options)
                           .value();
    std::string text;
    for (const Node* input : step.NodesOf<op::Input>()) {
      const std::string& name = input->As<op::Input>()->tensor;
      const bool is_open = PartOf(*input) == Part::kGradient;
      if (name.ends_with(".grad"))
        absl::StrAppend(&text, name, is_open ? "=? " : IsZeroUnlessFed(*input) ? "=0 " : "=1 ");
    }
    return text;
  };
  EXPECT_EQ(seeds("z"), "z.grad=1 ");
  EXPECT_EQ(seeds("y; z; loss"), "y.grad=0 loss.grad=1 ");
  EXPECT_EQ(seeds("z; loss", {.fed_outputs = {"z"}}), "z.grad=0 loss.grad=1 ");
  EXPECT_EQ(seeds("z; loss", {.losses = {"z"}}), "z.grad=1 ");
  EXPECT_EQ(seeds("z; row"), "z.grad=? row.grad=? ");  // The batch has one row.
  EXPECT_EQ(seeds("z; row", {.fed_outputs = {"row"}}), "row.grad=1 ");
  EXPECT_EQ(seeds("same = identity(z); z; same"), "z.grad=1 same.grad=0 ");
}

TEST(TrainingStep, UpdatesAsPyTorchDoes) {
  // Two steps from 1, at a rate of 0.1, with the gradients 2 and then -1.
  for (const auto& [rule, expected] : {std::pair{UpdateRule::kSgd, 0.9},
                                       {UpdateRule::kMomentum, 0.72},
                                       {UpdateRule::kAdam, 0.8733663}}) {
    const Graph step =
        DeriveStep(Parse("x = f32[1]; w = f32[1]{1}; mul(x, w)"), {}, {.optimizer = rule}).value();
    for (const BackendKind backend : {BackendKind::kCpu, BackendKind::kReference}) {
      TensorMap feeds = {{"learning_rate", Tensor::Scalar(DType::kF32, 0.1)}};
      for (const Node* input : step.NodesOf<op::Input>()) {
        if (PartOf(*input) == Part::kState)
          feeds[input->As<op::Input>()->tensor] =
              Tensor::Zeros(DType::kF32, input->output()->shape().sizes()).value();
      }
      for (const double gradient : {2.0, -1.0}) {
        feeds["x"] = Tensor::FromReals(DType::kF32, {1}, {gradient});
        const TensorMap results = TryRun(step, feeds, {backend}).value();
        for (const auto& [name, value] : results) {
          if (name.ends_with(".next")) feeds[name.substr(0, name.size() - 5)] = value;
        }
      }
      EXPECT_NEAR(feeds.at("w").FirstReal(), expected, 1e-6) << NameOf(rule);
    }
  }
}

}  // namespace
}  // namespace grapnel::testing
