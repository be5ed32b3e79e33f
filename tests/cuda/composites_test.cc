#include "absl/strings/str_format.h"
#include "graph/composite.h"
#include "tests/cuda/on_gpu.h"

namespace grapnel::testing {
namespace {

class Composites : public OnGpu {
 protected:
  // A graph in which the optimizer has formed that composite.
  static Graph Fused(const std::string& text, std::string_view name) {
    Optimized fused = Optimize(text, Target::kCpu, VectorDevice());
    EXPECT_THAT(fused.expression, HasSubstr(name)) << fused.refusals;
    return std::move(fused.graph);
  }

  // Of one run.
  void ExpectLaunches(const Graph& graph, int launches, Precision precision = Precision::kFp32) {
    if (!emulated_) return;
    const auto session =
        Session::Over(graph, {.backend = BackendKind::kCuda, .precision = precision, .gpu = gpu_})
            .value();
    emulated_->launches = 0;
    ASSERT_TRUE(session->Run(RandomFeeds(graph)).ok());
    EXPECT_EQ(emulated_->launches, launches) << Expression(graph);
  }
};
INSTANTIATE_TEST_SUITE_P(Gpu, Composites, Cards(), [](const auto& info) { return info.param; });

TEST_P(Composites, ASoftmaxIsOneLaunchAndABatchNormThree) {
  ExpectLaunches(Parse("softmax(f32[4,1000])"), 1);
  const std::string given = "x = f32[8,28,28,8]; g = +f32[8];";
  ExpectLaunches(Parse(given + "batch_norm{training}(x, g, g, f32[0], f32[0])"), 3);
  ExpectLaunches(Parse(given + "batch_norm_grad{training}(x, x, g, g, g)"), 3);
}

TEST_P(Composites, ANormIsOneLaunch) {
  for (const int length : {7, 64, 300, 4096}) {
    for (const auto& [name, centered] :
         {std::pair("layer_norm", "d = sub(x, reduce_mean{keep_dims}(x, <-1>))"),
          {"rms_norm", "d = identity(x)"}}) {
      const std::string text = absl::StrFormat(
          "x = f32[2,3,%1$d]; %2$s;"
          "add(mul(div(d, sqrt(add(reduce_mean{keep_dims}(square(d), <-1>), 1e-5))), #f32[%1$d]), "
          "#f32[%1$d])",
          length, centered);
      const Graph graph = Fused(text, name);
      Check(graph, text);
      ExpectLaunches(graph, 1);
    }
  }
}

TEST_P(Composites, AFlatRowNormalizesToZeros) {
  const Graph graph = Fused(
      "x = f32[2,3,760]; d = sub(x, reduce_mean{keep_dims}(x, <-1>));"
      "div(d, sqrt(add(reduce_mean{keep_dims}(square(d), <-1>), 1e-12)))",
      "layer_norm");
  const auto session = Session::Over(graph, {.backend = BackendKind::kCuda, .gpu = gpu_}).value();
  TensorMap feeds = RandomFeeds(graph);
  std::fill_n(feeds.at("x").mutable_data<float>(), feeds.at("x").elements(), 1000.1F);
  EXPECT_THAT(session->Run(feeds)->begin()->second.ToReals(),
              ::testing::Each(::testing::DoubleNear(0, 1e-4)));
}

// All the ops of a graph whose last op is its output, as one chain.
Graph AsChain(const std::string& text) {
  Graph graph = Parse(text);
  std::vector<Node*> nodes;
  for (Node* node : graph.nodes()) {
    if (node->Is<op::Unary, op::Binary>()) nodes.push_back(node);
  }
  const CompositeCall call = MakeComposite(CompositeKind::kChain, nodes);
  graph.ReplaceAllUses(nodes.back()->output(),
                       graph.Add("chain", call.composite, call.operands).value()->output());
  graph.Prune();
  return graph;
}

TEST_P(Composites, AnyChainGivesWhatItsStepsGive) {
  for (int seed = 0; seed < 60; ++seed) {
    Draw draw(seed);
    const int length = draw.Pick({7, 24});
    std::string text = absl::StrFormat("v0 = f32[5,%d];", length);
    const int64_t steps = draw.Between(2, kMaxCompositeSteps);
    for (int64_t i = 1; i <= steps; ++i) {
      const std::string other = draw.Pick<std::string>({absl::StrCat("v", draw.Between(0, i - 1)),
                                                        absl::StrCat("v", i / 2), "0.5", "f32[5,1]",
                                                        absl::StrFormat("f32[%d]", length)});
      absl::StrAppend(&text, "v", i, " = ",
                      draw.Chance(30) ? absl::StrCat(draw.Pick({"tanh", "neg", "relu", "sigmoid"}),
                                                     "(v", i - 1, ");")
                                      : absl::StrCat(draw.Pick({"add", "sub", "max", "min"}), "(",
                                                     other, ", v", i - 1, ");"));
    }
    absl::StrAppend(&text, "v", steps);
    Check(AsChain(text), text);
  }
}

TEST_P(Composites, AChainIsOneLaunchWhileItsValuesFitInRegisters) {
  const std::string four = "x = f32[64]; a = exp(x); b = sin(x); c = cos(x); d = tanh(x);";
  ExpectLaunches(AsChain(four + "add(a, mul(b, sub(c, d)))"), 1);
  const Graph crowded = AsChain(four + "e = abs(x); add(a, mul(b, sub(c, add(d, e))))");
  Check(crowded, "five values");
  ExpectLaunches(crowded, 9);
}

constexpr const char* kWeights[] = {
    "w = softmax(s)", "w = softmax(add(bias, s))", "w = softmax(select(flags, f32[]{-1e9}, s))",
    "w = softmax(add(select(flags, s, f32[]{-3e38}), bias))",
    "p = softmax(select(flags, f32[]{-inf}, s)); w = select(not_equal(p, p), f32[]{0}, p)"};

std::string Attention(std::string_view weights, int queries, int keys, int depth = 16) {
  return absl::StrFormat(
      "q = f32[2,%2$d,3,%4$d]; k = f32[2,%3$d,3,%4$d]; v = f32[2,%3$d,3,%4$d];"
      "bias = f32[2,1,1,%3$d]; flags = bool[%2$d,%3$d];"
      "s = matmul{transpose_b}(mul(transpose(q, <0,2,1,3>), f32[]{0.5}), transpose(k, <0,2,1,3>)); "
      "%1$s;"
      "transpose(matmul(w, transpose(v, <0,2,1,3>)), <0,2,1,3>)",
      weights, queries, keys, depth);
}

// With two keys, some rows are all mask.
TEST_P(Composites, AttentionRunsOnCudnnInHalfAndElseStepByStep) {
  for (const char* weights : kWeights) {
    for (const auto& [queries, keys] : {std::pair(64, 64), {9, 2}}) {
      if (!emulated_ && keys == 2) continue;  // A card compiles for seconds.
      const std::string text = Attention(weights, queries, keys);
      const Graph graph = Fused(text, "attention");
      for (const auto& [precision, tolerance, engine] :
           {std::tuple(Precision::kFp32, 2e-5, "step by step"),
            {Precision::kFp16, 5e-3, "cudnn"}}) {
        algorithms_.clear();
        Check(graph, text, tolerance, precision);
        EXPECT_THAT(algorithms_, ElementsAre(HasSubstr(engine))) << text;
      }
    }
  }
}

TEST_P(Composites, AttentionThatCudnnWouldChangeGoesStepByStep) {
  for (const std::string& text :
       {Attention("w = softmax(select(flags, f32[]{-2}, s))", 9, 5),
        Attention(kWeights[0], 9, 5, 12),
        Attention(
            "p = softmax(select(flags, f32[]{-inf}, s)); w = select(not_equal(p, p), f32[]{1}, p)",
            9, 2)})
    Check(Fused(text, "attention"), text, 5e-3, Precision::kFp16);
  EXPECT_THAT(algorithms_, ElementsAre("step by step"));
}

TEST_P(Composites, AttentionReadsSharedHeadsWhereTheProjectionsWroteThem) {
  const std::string text = R"(
      x = f32[2,16,8]; q = reshape(matmul(x, #f32[8,64]), <2,16,2,2,16>);
      key = reshape(matmul(x, #f32[8,32]), <2,16,2,1,16>); v = reshape(matmul(x, #f32[8,32]), <2,16,2,1,16>);
      s = matmul(mul(transpose(q, <0,2,3,1,4>), f32[]{0.25}), transpose(key, <0,2,3,4,1>));
      y = transpose(matmul(softmax(s), transpose(v, <0,2,3,1,4>)), <0,3,1,2,4>);
      matmul(reshape(y, <2,16,64>), #f32[64,8]))";
  const Graph graph = Fused(text, "attention");
  Check(graph, text, 1e-2, Precision::kFp16);
  EXPECT_THAT(algorithms_, ::testing::Contains(::testing::StartsWith("cudnn")));
  ExpectLaunches(graph, 3, Precision::kFp16);  // Each projection rounds the fed x.
}

}  // namespace
}  // namespace grapnel::testing
