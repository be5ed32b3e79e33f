#include <thread>

#include "costs/devices/cards.h"
#include "costs/profiles/profile.h"
#include "formats/huggingface/decoder.h"
#include "tests/support/harness.h"
#include "workflows/price.h"
#include "workflows/sizes/size_pricer.h"
#include "workflows/training.h"

namespace grapnel::testing {
namespace {

// The CPU, and a card under three runtimes.
std::vector<Device> EachKindOfDevice() {
  static const auto* const devices = [] {
    auto* all = new std::vector{VectorDevice()};
    Device card = DeviceOf(KnownCards().at("a100"), Precision::kFp16);
    card.profile = std::make_shared<Profile>(BuiltInProfile("a100").value());
    for (const Runtime runtime : {Runtime::kFused, Runtime::kEager, Runtime::kCompiled})
      all->emplace_back(card).runtime = runtime;
    return all;
  }();
  return *devices;
}

Model LlamaOfSixLayers() {
  const auto architecture = huggingface::Architecture::Parse(R"({
      "model_type": "llama", "vocab_size": 32000, "hidden_size": 1024, "intermediate_size": 2816,
      "num_hidden_layers": 6, "num_attention_heads": 8, "num_key_value_heads": 2})");
  return {huggingface::BuildDecoder(architecture.value()).value()};
}

SizeRequest FedAs(const Ints& sizes) { return {.feeds = {{"x", Shape(sizes)}}}; }

// A pricer, and a count of the times that it has optimized its model.
class CountedPricer {
 public:
  CountedPricer(Model model, Device device) : device_(std::move(device)) {
    model.extensions.rules.passes.push_back({"count", [this](Graph&, const auto&) {
                                               ++optimized;
                                               return absl::OkStatus();
                                             }});
    model_ = std::make_shared<const Model>(std::move(model));
    pricer.emplace(model_, device_, ExecutionOptions());
  }

  absl::StatusOr<CostTotals> Full(const SizeRequest& request) const {
    Notes notes;
    ASSIGN_OR_RETURN(Model sized, WithSizes(*model_, request));
    ASSIGN_OR_RETURN(const PricedModel priced, PriceModel(std::move(sized), device_, {}, notes));
    return CostTotals::Of(priced.cost);
  }

  // Gives how many of the requests needed no optimizing.
  int ExpectFullPrices(const std::vector<SizeRequest>& requests, double tolerance) {
    int quick = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      SCOPED_TRACE(absl::StrCat("request ", i, " on ", device_.description, " ",
                                static_cast<int>(device_.runtime.value_or(Runtime::kFused))));
      const int before = optimized;
      const CostTotals ours = pricer->Price(requests[i]).value();
      quick += optimized == before;
      const CostTotals full = Full(requests[i]).value();
      for (const auto time : {&CostTotals::time_us, &CostTotals::low_us, &CostTotals::high_us})
        EXPECT_NEAR(ours.*time / full.*time, 1, std::max(tolerance, 1e-12));
      for (const auto& [mine, theirs] : {std::pair(ours.peak_bytes, full.peak_bytes),
                                         {ours.work.macs, full.work.macs},
                                         {ours.work.flops, full.work.flops}})
        EXPECT_LE(std::abs(mine - theirs), tolerance * static_cast<double>(theirs));
    }
    return quick;
  }

  std::atomic<int> optimized = 0;
  std::optional<SizePricer> pricer;

 private:
  Device device_;
  std::shared_ptr<const Model> model_;
};

constexpr char kImageNetwork[] =
    "x = f32[?,?,?,16]; a = relu(conv{padding=same strides=2,2}(x, #f32[3,3,16,32]));"
    "b = relu(add(conv{padding=same}(a, #f32[3,3,32,32]), a));"
    "c = relu(add(conv{padding=same}(b, #f32[3,3,32,32]), b));"
    "e = relu(conv(c, #f32[1,1,32,96]));"
    "p = conv(relu(conv{padding=same filter=depthwise}(e, #f32[3,3,96,1])), #f32[1,1,96,32]);"
    "j = concat(p, relu(conv(c, #f32[1,1,32,32])), i32[]{3});"
    "matmul(reduce_mean(j, <1,2>), #f32[64,1000])";

std::vector<SizeRequest> DrawnImages(int count) {
  Draw draw(1);
  std::vector<SizeRequest> requests;
  while (std::ssize(requests) < count)
    requests.push_back(
        FedAs({draw.Between(2, 32), draw.Between(33, 128), draw.Between(33, 128), 16}));
  return requests;
}

TEST(SizePricer, GivesAnImageNetworksFullPriceWithoutOptimizingAgain) {
  for (const Device& device : EachKindOfDevice())
    EXPECT_GE(CountedPricer({Parse(kImageNetwork)}, device).ExpectFullPrices(DrawnImages(30), 0),
              26);
}

TEST(SizePricer, FindsTheSizesThatFoldingLeftInConstants) {
  const char* text =
      "x = f32[?,?,64]; s = shape(x); n = gather(s, i32[]{1}, i32[]{0});"
      "rows = reshape(x, pack(mul(gather(s, i32[]{0}, i32[]{0}), n), i32[]{64}));"
      "places = slice(#f32[512,64], <0,0>, pack(n, i32[]{64}));"
      "add(reshape(tanh(matmul(rows, #f32[64,64])), s), places)";
  Draw draw(2);
  std::vector<SizeRequest> requests;
  while (requests.size() < 20)
    requests.push_back(FedAs({draw.Between(2, 99), draw.Between(5, 500), 64}));
  for (const Device& device : EachKindOfDevice()) {
    CountedPricer counted({Parse(text)}, device);
    EXPECT_GE(counted.ExpectFullPrices(requests, 0), 17);
    // The table of places ends at 512, and so does the range.
    for (const SizeRequest& wrong : {FedAs({4, 513, 64}), FedAs({4, 100, 65}), FedAs({4, 100})}) {
      EXPECT_FALSE(counted.Full(wrong).ok());
      EXPECT_EQ(counted.pricer->Price(wrong).status(), counted.Full(wrong).status());
      EXPECT_FALSE(counted.pricer->KnowsToSuit(wrong));
    }
    EXPECT_TRUE(counted.pricer->KnowsToSuit(requests.back()));
  }
}

TEST(SizePricer, StaysWithinItsToleranceForADecoder) {
  Draw draw(3);
  std::vector<SizeRequest> steps, prompts;
  while (steps.size() < 20) {
    steps.push_back(
        {{{"batch", draw.Between(2, 32)}, {"sequence", 1}, {"past", draw.Between(33, 512)}}});
    prompts.push_back({{{"batch", 1}, {"sequence", draw.Between(129, 512)}, {"past", 0}}});
  }
  for (const Device& device : EachKindOfDevice()) {
    CountedPricer counted(LlamaOfSixLayers(), device);
    // On a card, one launch that folds is a hundredth of so small a step, so its ranges are narrow.
    EXPECT_GE(counted.ExpectFullPrices(steps, RangeGraph::kTolerance), device.card ? 1 : 14);
    EXPECT_GE(counted.ExpectFullPrices(prompts, RangeGraph::kTolerance), 14);
  }
}

TEST(SizePricer, TakesATrainingStep) {
  TrainingRequest adam;
  ASSERT_TRUE(adam.options.SetOptimizer("adam").ok());
  const Model step =
      TrainingStepOf(
          {Parse("x = f32[?,64]; y = matmul(relu(matmul(x, #f32[64,128])), #f32[128,16]);"
                 "reduce_mean(mul(y, y), <0,1>)")},
          adam)
          .value();
  for (const Device& device : EachKindOfDevice()) {
    CountedPricer counted(step.Clone(), device);
    const int quick = counted.ExpectFullPrices(
        {FedAs({300, 64}), FedAs({350, 64}), FedAs({400, 64})}, RangeGraph::kTolerance);
    EXPECT_TRUE(device.card || quick == 2) << quick;
  }
}

TEST(SizePricer, VariesTheBatchOfAModelThatTakesOnlyOneLength) {
  CountedPricer counted({Parse("x = f32[?,?,64]; tanh(add(x, #f32[197,64]))")}, VectorDevice());
  EXPECT_EQ(
      counted.ExpectFullPrices({FedAs({4, 197, 64}), FedAs({5, 197, 64}), FedAs({77, 197, 64})}, 0),
      2);
}

TEST(SizePricer, ReadsFedValuesOnlyWhereTheyMatter) {
  const auto with_target = [](int64_t rows, const Ints& target) {
    return SizeRequest{.feeds = {{"x", Tensor::Zeros(DType::kF32, {rows, 8}).value()},
                                 {"to", Tensor::Indices(target)}}};
  };
  CountedPricer shaped(
      {Parse("x = f32[?,8]; to = i32[2]; r = reshape(x, to); matmul{transpose_b}(r, r)")},
      VectorDevice());
  EXPECT_EQ(shaped.ExpectFullPrices({with_target(6, {6, 8}), with_target(6, {24, 2})}, 0), 0);
  CountedPricer plain({Parse("x = f32[?,8]; to = i32[2]; tanh(x); neg(to)")}, VectorDevice());
  EXPECT_EQ(plain.ExpectFullPrices({with_target(6, {6, 8}), with_target(9, {24, 2})}, 0), 1);
  EXPECT_THAT(plain.pricer->Price({.feeds = {{"x", Tensor::Zeros(DType::kF64, {7, 8}).value()}}})
                  .status()
                  .message(),
              HasSubstr("is fed f64"));
}

TEST(SizePricer, RemembersAModelWithoutOpenSizes) {
  CountedPricer counted({Parse("x = f32[4,8]; tanh(x)")}, VectorDevice());
  EXPECT_EQ(counted.ExpectFullPrices({{}, {}, {}}, 0), 2);
}

TEST(SizePricer, AnswersTheSameInAnyOrderAndOnAnyThread) {
  std::vector<SizeRequest> requests;
  for (const int64_t length : {700, 5, 64, 90, 300, 2000})
    requests.push_back({{{"batch", 1}, {"sequence", length}, {"past", 0}}});
  const Device card = EachKindOfDevice()[1];
  const auto ask = [&](const SizePricer& pricer, size_t first) {
    std::vector<std::pair<double, int64_t>> answers(requests.size());
    for (size_t i = first; i < first + requests.size(); ++i) {
      const CostTotals totals = pricer.Price(requests[i % requests.size()]).value();
      answers[i % requests.size()] = {totals.time_us, totals.peak_bytes};
    }
    return answers;
  };
  const auto expected = ask(*CountedPricer(LlamaOfSixLayers(), card).pricer, 0);
  const CountedPricer shared(LlamaOfSixLayers(), card);
  std::vector<std::jthread> threads;
  for (const size_t first : {1, 3, 5})
    threads.emplace_back([&, first] { EXPECT_EQ(ask(*shared.pricer, first), expected); });
}

}  // namespace
}  // namespace grapnel::testing
