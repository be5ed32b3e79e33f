#include <algorithm>

#include "absl/strings/str_format.h"
#include "calibration/synthetic/graphs.h"
#include "costs/scheduling/simulation.h"
#include "tests/support/harness.h"
#include "workflows/price.h"
#include "workflows/sizes/input_shapes.h"

namespace grapnel::testing {
namespace {

GraphCost PriceOf(const Graph& graph, const Device& device = TestDevice()) {
  return Estimator(device, Estimator::kLeaveUnpriced).Price(graph).value();
}

TEST(Simulation, TheCriticalPathTakesTheSlowerBranch) {
  const Graph graph = Parse(
      "x = f32[99,99]; a = tanh(x); fast = neg(a); slow = matmul(a, a); y = sub(fast, slow); y");
  const GraphCost cost = PriceOf(graph);
  const CriticalPath path = FindCriticalPath(cost);
  EXPECT_THAT(path.nodes, ElementsAre(graph.Find("a"), graph.Find("slow"), graph.Find("y")));
  EXPECT_NEAR(
      path.time_us,
      cost.time_us -
          Estimator(TestDevice(), Estimator::kLeaveUnpriced).Price(*graph.Find("fast")).time_us,
      1e-9);
}

TEST(Simulation, NamesTheTensorsThatAreLiveAtThePeak) {
  const Graph graph = Parse(
      "x = f32[4,16]; a = matmul(x, #f32[16,32]); b = relu(a); wide = matmul(b, #f32[32,256]); "
      "matmul(wide, #f32[256,4])");
  const MemoryPeak peak = FindMemoryPeak(PriceOf(graph));
  EXPECT_EQ(peak.node, graph.Find("wide"));
  EXPECT_EQ(peak.bytes, 16 * (256 + 32 + 16));
  std::vector<std::string> names(peak.tensors.size());
  std::ranges::transform(peak.tensors, names.begin(),
                         [](const LiveTensor& tensor) { return tensor.value->name(); });
  EXPECT_THAT(names, ElementsAre("wide", "b", "x"));
}

TEST(Simulation, PredictsTheMemoryThatASessionHolds) {
  const SyntheticGraphs graphs = SyntheticGraphs::Create(3e7).value();
  const SessionOptions options{.threads = 2};
  for (uint32_t seed = 0; seed < SyntheticGraphs::TurnCount(); ++seed) {
    SyntheticGraph network = graphs.Draw(seed, options.device()).value();
    const GraphCost cost = PriceOf(network.graph, network.device);
    // Only oneDNN knows how much scratch memory it takes, which can outweigh so small a graph.
    if (std::ranges::any_of(cost.nodes, [](const NodeCost& step) {
          return step.cost.kernel.id == KernelId::kOneDnn;
        }))
      continue;
    const auto predicted = static_cast<double>(cost.peak_bytes());
    EXPECT_NEAR(
        predicted / static_cast<double>(Session::Create(std::move(network.graph),
                                                        {.threads = 2, .priced_as = network.device})
                                            .value()
                                            ->held_bytes()),
        1, 0.05)
        << seed;
  }
}

TEST(Batches, AgreeWithPricingAfreshAndFindTheLargestThatFits) {
  const auto text = [](std::string_view batch) {
    return absl::StrCat(
        "x = f32[", batch,
        ",8,8,16]; y = relu(conv(x, #f32[3,3,16,16])); matmul(reshape(y, <-1,576>), #f32[576,10])");
  };
  const BatchPricer pricer = PriceBatches({Parse(text("?"))}, VectorDevice(), {}).value();
  Notes notes;
  const GraphCost afresh = PriceModel({Parse(text("37"))}, VectorDevice(), {}, notes).value().cost;
  EXPECT_DOUBLE_EQ(pricer.At(37).value().time_us, afresh.time_us);
  EXPECT_EQ(pricer.At(37).value().peak_bytes, afresh.peak_bytes());
  EXPECT_EQ(pricer.Largest({.bytes = afresh.peak_bytes()}).value().batch, 37);
  EXPECT_EQ(pricer.Largest({.time_us = afresh.time_us}).value().batch, 37);
  EXPECT_EQ(pricer.Largest({.time_us = 0}).value().batch, 0);
  EXPECT_EQ(pricer.Largest({}).value().batch, BatchPricer::kMaxBatch);
  EXPECT_THAT(PriceBatches({Parse(text("2"))}, VectorDevice(), {}).status().message(),
              HasSubstr("cannot change"));
}

void ExpectEachBatchPricedAfresh(const std::string& text) {
  const BatchPricer pricer = PriceBatches({Parse(text)}, VectorDevice(), {}).value();
  for (const int64_t batch : {1, 2, 3, 5, 8, 13, 37}) {
    Model model{Parse(text)};
    Notes notes;
    model.shapes = ChooseShapes(model, UnknownSizes::kAsk, notes).value();
    for (auto& [name, shape] : model.shapes) shape.at(0) = batch;
    const GraphCost afresh = PriceModel(std::move(model), VectorDevice(), {}, notes).value().cost;
    const BatchCost cost = pricer.At(batch).value();
    EXPECT_EQ(cost.time_us, afresh.time_us) << text << " at " << batch;
    EXPECT_EQ(cost.work.macs, afresh.work.macs) << text << " at " << batch;
    EXPECT_EQ(cost.peak_bytes, afresh.peak_bytes()) << text << " at " << batch;
  }
}

TEST(Batches, AgreeWhereTheSizeDecidesWhatFoldsOrFuses) {
  for (const char* text :
       {// How PyTorch spells expand(): a size of -1 becomes 1.
        "x = f32[?,16]; s = shape(x); to = select(equal(s, <-1,-1>), <1,1>, s);"
        "matmul(add(broadcast_to(#f32[1,16], to), x), #f32[16,16])",
        "x = f32[?,4]; mul(x, cast{to=f32}(size(x)))", "x = f32[?,1,8]; relu(reshape(x, <1,-1,8>))",
        "x = f32[?,14,14,16]; e = relu(conv(x, #f32[1,1,16,96]));"
        "conv(relu(conv{padding=same filter=depthwise}(e, #f32[3,3,96,1])), #f32[1,1,96,16])"})
    ExpectEachBatchPricedAfresh(text);
}

TEST(Batches, PromiseNothingWithUnknownWork) {
  const BatchPricer pricer =
      PriceBatches({Parse("x = f32[?,8]; relu(x); opaque{name=Lstm gives=f32[2]}(x)")},
                   VectorDevice(), {})
          .value();
  EXPECT_EQ(pricer.At(3).value().high_us, INFINITY);
  EXPECT_THAT(pricer.Largest({.time_us = 1e6}).status().message(),
              ::testing::ContainsRegex("Lstm.*lower bound"));
  EXPECT_EQ(pricer.Largest({.bytes = 1}).value().batch, 0);
}

TEST(Placement, PaysForEachTransferOnce) {
  const Graph graph = Parse("x = f32[250]; a = neg(x); b = abs(a); sub(a, b)");
  const Device device{"", 1e9, 1e9, 1e9, 1};
  const Placement placement =
      Placer::Create(graph, {device, device}, {1, 10}).value().Simulate({0, 1, 1});
  ASSERT_EQ(placement.transfers.size(), 2);
  EXPECT_EQ(placement.transfers[0].value->name(), "a");
  EXPECT_EQ(placement.transfers[1].to, 0);
  EXPECT_NEAR(placement.time_us, 3 + 2 * 11, 1e-3);
}

TEST(Placement, SplitsWeightsThatNoOneDeviceHolds) {
  const Graph graph = Parse("matmul(matmul(f32[1,128], #f32[128,128]), #f32[128,128])");
  Device small = TestDevice();
  small.memory_bytes = 200'000;  // Each matrix takes 64 KiB, and its packed copy as much.
  const Placer placer = Placer::Create(graph, {small, small}, {}).value();
  EXPECT_GT(placer.Simulate({0, 0}).excess_bytes, 0);
  EXPECT_EQ(placer.Propose().excess_bytes, 0);
}

TEST(Placement, MatchesExhaustiveSearchOnSmallGraphs) {
  int shared = 0;
  for (int seed = 0; seed < 24; ++seed) {
    Draw draw(seed);
    const int count = 2 + seed % 2, nodes = count == 2 ? 11 : 7;
    std::string text = "v0 = f32[128,128];";
    for (int i = 1; i <= nodes; ++i) {
      absl::StrAppendFormat(&text, "v%d = %s(v%d, v%d);", i, draw.Pick({"matmul", "matmul", "sub"}),
                            draw.Between(0, i - 1), draw.Between(0, i - 1));
    }
    for (int i = nodes; i > 0; --i) absl::StrAppend(&text, "v", i, ";");
    const Graph graph = Parse(text);
    std::vector<Device> devices(count);
    for (Device& device : devices)
      device = {"", draw.Pick({100.0, 200.0, 900.0}), 100, draw.Pick({5.0, 40.0}),
                draw.Pick({1.0, 8.0})};
    const Placer placer = Placer::Create(graph, devices, {draw.Pick({4.0, 12.0, 50.0}), 2}).value();
    double best = INFINITY;
    std::vector<int> choice(placer.size());
    for (size_t digit = 0; digit < choice.size();) {
      best = std::min(best, placer.Simulate(choice).time_us);
      for (digit = 0; digit < choice.size() && ++choice[digit] == count;) choice[digit++] = 0;
    }
    const Placement proposed = placer.Propose();
    EXPECT_DOUBLE_EQ(proposed.time_us, best) << text;
    shared += !proposed.transfers.empty();
  }
  EXPECT_GT(shared, 12);
}

}  // namespace
}  // namespace grapnel::testing
