#include <algorithm>
#include <memory>
#include <string>

#include "costs/devices/cards.h"
#include "distributed/prices/pass_time.h"
#include "distributed/prices/pipeline.h"
#include "distributed/prices/rank_memory.h"
#include "distributed/search.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/distributed/decoders.h"
#include "tests/support/text_graph.h"

namespace grapnel::testing {
namespace {

using ::testing::HasSubstr;

Device TrainingCard(Precision precision = Precision::kBf16) {
  static const auto* const profile =
      new auto(std::make_shared<Profile>(BuiltInProfile("h100").value()));
  Device device = DeviceOf(KnownCards().at("h100"), precision);
  device.runtime = Runtime::kFused, device.stores_halves = true, device.profile = *profile;
  return device;
}

// Layers of 100 us forward and 200 backward that save 1,000 bytes, with no cost but what a test
// adds.
class PlainLayers : public ::testing::Test {
 protected:
  PlainLayers() {
    using enum StepTerm;
    for (const StepTerm term : {kOtherKernels, kDataExchanges, kActivations})
      fit_.terms[static_cast<size_t>(term)] = 1;
  }

  PlacedStep Place(const TrainingLayout& layout, int64_t layers) const {
    std::vector<PlacedBlock> blocks(layers + 2, {&layer_, &states_, true});
    blocks.front() = blocks.back() = {&nothing_, &no_states_, false};
    return {layout,  {},       fit_,
            device_, options_, CutStages(blocks, layout.pp * layout.vp, false).value()};
  }
  StepTime TimeOf(const TrainingLayout& layout, int64_t layers) const {
    return ScheduleStep(Place(layout, layers), false).time;
  }

  BlockPrice nothing_, layer_{.forward = {.other_us = 100},
                              .backward = {.other_us = 200},
                              .saved_bytes = 1000,
                              .peak_bytes = 1000};
  BlockStates no_states_, states_;
  FrameworkFit fit_;
  Device device_ = TrainingCard();
  TrainingOptions options_;
};

// The bubble is (pp - 1) / (vp * micro-batches) of the compute, as in arXiv 2104.04473.
TEST_F(PlainLayers, BubblesAreThePapers) {
  for (const int64_t pp : {1, 2, 3, 4}) {
    for (const int64_t vp : {1, 2, 3}) {
      for (const int64_t rounds : {1, 2, 5}) {
        if (pp == 1 && vp > 1) continue;
        const StepTime time = TimeOf({.pp = pp, .vp = vp, .micro_batches = rounds * pp}, 72);
        EXPECT_NEAR(time.compute_us(), 300.0 * 72 * rounds, 1e-3);
        EXPECT_NEAR(time.bubble_us / time.compute_us(), (pp - 1.0) / (vp * rounds * pp), 1e-6)
            << pp << " " << vp;
      }
    }
  }
}

TEST_F(PlainLayers, TheLongestStageSetsThePace) {
  // Seven layers and the two ends make stages of 2, 3 and 2 layers.
  const ScheduledStep step = ScheduleStep(Place({.pp = 3, .micro_batches = 100}, 7), true);
  EXPECT_EQ(step.busiest, 1);
  EXPECT_NEAR(step.time.total_us(), 100 * 900, 1300);
  EXPECT_EQ(step.timelines[2].size(), 200);
  EXPECT_NEAR(step.timelines[2][0].start_us, 500, 1e-3);
  EXPECT_NEAR(step.timelines[0].back().end_us, step.time.total_us(), 1e-3);
}

TEST_F(PlainLayers, EarlierStagesHoldMoreMicroBatches) {
  const PlacedStep step = Place({.pp = 4, .micro_batches = 64}, 8);
  for (int64_t rank = 0; rank < 4; ++rank)
    EXPECT_EQ(MemoryOfRank(step, rank).activation_bytes, (4 - rank) * 2000);
  // Interleaving holds 1 + (pp - 1) / (pp * vp) times as much (arXiv 2205.05198).
  EXPECT_EQ(MemoryOfRank(Place({.pp = 4, .vp = 2, .micro_batches = 64}, 8), 0).activation_bytes,
            11000);
}

TEST_F(PlainLayers, GathersAreHiddenButNotFree) {
  const TrainingLayout fsdp{.dp = 8, .shard = ZeroStage::kAll};
  states_ = {.gather_us = 50, .reduce_us = 50};
  // Only the first gather of each pass and the last reduction are exposed.
  EXPECT_NEAR(TimeOf(fsdp, 10).data_us, 150, 1e-3);
  fit_.terms[static_cast<size_t>(StepTerm::kInterference)] = 0.2;
  EXPECT_NEAR(TimeOf(fsdp, 10).data_us, 150 + 0.2 * 27 * 50, 1e-3);
  states_ = {.gather_us = 1000, .reduce_us = 1000};
  EXPECT_NEAR(TimeOf(fsdp, 10).total_us(), 30 * 1000, 500);
}

TEST_F(PlainLayers, EachStageOfZeroSendsWhatItShould) {
  states_ = {.gather_us = 1, .reduce_us = 10};
  const auto sent = [&](ZeroStage shard) {
    return ScheduleStep(Place({.dp = 8, .shard = shard, .micro_batches = 4}, 1), false)
        .exchanges_us;
  };
  EXPECT_EQ(sent(ZeroStage::kOptimizer), 11);
  EXPECT_EQ(sent(ZeroStage::kGradients), 4 * 11);
  EXPECT_EQ(sent(ZeroStage::kAll), 4 * 12);
}

constexpr int64_t kLlamaParameters = 8'030'261'248;

StepPricer LlamaPricer(TrainingOptions options = {}, Precision precision = Precision::kBf16) {
  options.optimizer = UpdateRule::kAdam;
  const auto llama = TinyArchitecture(
      "llama", R"("hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, )");
  return {TrainedModel::OfDecoder(llama, options).value(), TrainingCard(precision), {}};
}

absl::StatusOr<StepCost> PriceOf(StepPricer& pricer, const DistributedOptions& options,
                                 int64_t tokens = 2048) {
  return PriceLayouts(pricer, {{"input_ids", Ints{1, tokens}}}, options);
}

TEST(StepPrice, ShardingSharesOutTheStates) {
  StepPricer pricer = LlamaPricer();
  const StepCost plain = PriceOf(pricer, {.gpus = 8, .shard = ZeroStage::kNone}).value();
  EXPECT_EQ(plain.parameters, kLlamaParameters);
  EXPECT_EQ(plain.memory.weight_bytes, 6 * kLlamaParameters);
  EXPECT_EQ(plain.memory.optimizer_bytes, 8 * kLlamaParameters);
  EXPECT_FALSE(plain.fits);
  int64_t before = plain.memory.total_bytes();
  for (const ZeroStage shard : {ZeroStage::kOptimizer, ZeroStage::kGradients, ZeroStage::kAll}) {
    const StepCost step = PriceOf(pricer, {.gpus = 8, .shard = shard}).value();
    EXPECT_EQ(step.memory.optimizer_bytes, kLlamaParameters);
    EXPECT_LT(step.memory.total_bytes(), before);
    before = step.memory.total_bytes();
    EXPECT_TRUE(step.fits);
    // Six flops for each weight of a product and each token, and twelve for each score's depth.
    const double flops =
        8 * 2048 * (6.0 * (kLlamaParameters - 128256.0 * 4096) + 12.0 * 32 * 2048 * 4096);
    EXPECT_NEAR(step.utilization * step.time.total_us() * 8 * 989e6 / flops, 1, 1e-3);
  }
}

TEST(StepPrice, OneLayerStandsForAllThatAreAlike) {
  const auto model = TinyArchitecture(
      "llama", R"("hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 4, )");
  StepPricer short_one(TrainedModel::OfDecoder(model, {}).value(), TrainingCard(), {});
  // A pattern keeps every layer in the graph.
  StepPricer whole(TrainedModel::OfDecoder(model, {.frozen = {"model.norm.weight"}}).value(),
                   TrainingCard(), {});
  ASSERT_GT(whole.model().graph.size(), 2 * short_one.model().graph.size());
  const DistributedOptions options{.parallel = "tp=2,sp,pp=2", .micro_batches = 4};
  const StepCost a = PriceOf(short_one, options).value(), b = PriceOf(whole, options).value();
  EXPECT_NEAR(a.time.total_us() / b.time.total_us(), 1, 0.04);
  EXPECT_NEAR(1.0 * a.memory.activation_bytes / b.memory.activation_bytes, 1, 0.05);
  EXPECT_EQ(a.parameters, b.parameters);
}

TEST(StepPrice, EachKindOfExchangeHasItsPart) {
  StepPricer pricer = LlamaPricer();
  const StepCost step =
      PriceOf(pricer, {.gpus = 32, .parallel = "tp=2,sp,cp=2,pp=2", .micro_batches = 4}).value();
  EXPECT_EQ(step.layout.Degrees(), "dp=4,tp=2,cp=2,pp=2,sp=1");
  const StepTime& time = step.time;
  for (const double us :
       {time.data_us, time.tensor_us, time.context_us, time.pipeline_us, time.bubble_us})
    EXPECT_GT(us, 0);
  EXPECT_EQ(step.parameters, kLlamaParameters);
  EXPECT_EQ(step.tokens, 4 * 4 * 2048);
  EXPECT_NEAR(
      std::ranges::max(step.stages[0].timeline, {}, &TimelineSpan::end_us).end_us / time.total_us(),
      1, 0.01);
  EXPECT_THAT(step.megatron_flags, HasSubstr("--context-parallel-size 2 --sequence-parallel"));
  EXPECT_EQ(WholeRunOf(step, 1e9, 2).steps, 30518);
}

TEST(StepPrice, CheckpointsTradeTimeForMemory) {
  StepPricer plain = LlamaPricer(), checkpointed = LlamaPricer({.checkpoint = Checkpoint::kLayers});
  const StepCost a = PriceOf(plain, {.shard = ZeroStage::kAll}).value(),
                 b = PriceOf(checkpointed, {}).value();
  EXPECT_EQ(a.time.recompute_us, 0);
  EXPECT_NEAR(b.time.recompute_us / b.time.forward_us, 0.9, 0.1);
  EXPECT_LT(b.memory.activation_bytes, a.memory.activation_bytes / 2);
}

TEST(StepPrice, NarrowProductsAreFaster) {
  StepPricer wide = LlamaPricer(), narrow = LlamaPricer({}, Precision::kFp8);
  EXPECT_LT(PriceOf(narrow, {}, 8192)->time.forward_us,
            0.95 * PriceOf(wide, {}, 8192)->time.forward_us);
}

TEST(StepPrice, FrozenWeightsCountOnce) {
  StepPricer pricer = LlamaPricer({.lora_rank = 16});
  const StepCost step = PriceOf(pricer, {}).value();
  EXPECT_EQ(step.trained_parameters, 41'943'040);
  EXPECT_EQ(step.memory.weight_bytes, 2 * kLlamaParameters + 6 * step.trained_parameters);
  EXPECT_TRUE(step.fits);
}

TEST(StepPrice, AnyGraphIsSharded) {
  const auto image_model = [] {
    return Parse(
        "x = f32[8,32,32,16]; a = conv{padding=same}(x, #f32[3,3,16,16]); b = "
        "conv{padding=same}(relu(a), #f32[3,3,16,16]);"
        "conv{padding=same}(relu(b), #f32[3,3,16,16])");
  };
  StepPricer pricer({image_model(), {.optimizer = UpdateRule::kAdam}}, TrainingCard(), {});
  const StepCost step = PriceLayouts(pricer, {}, {.gpus = 4, .shard = ZeroStage::kAll}).value();
  EXPECT_EQ(step.memory.optimizer_bytes, 3 * 9 * 16 * 16 * 8 / 4);
  EXPECT_EQ(step.buckets, 3);
  EXPECT_EQ(step.samples, 32);
}

TEST(StepPrice, ALayoutThatCannotBeSaysWhy) {
  StepPricer pricer = LlamaPricer();
  const auto refusal = [&](const DistributedOptions& options) {
    return std::string(PriceOf(pricer, options).status().message());
  };
  EXPECT_THAT(refusal({.gpus = 12, .parallel = "tp=8"}), HasSubstr("does not suit 12"));
  EXPECT_THAT(refusal({.gpus = 8, .parallel = "dp=2,tp=2"}), HasSubstr("takes 4 GPUs"));
  EXPECT_THAT(refusal({.parallel = "pp=64"}), HasSubstr("32 layers are too few"));
  EXPECT_THAT(refusal({.parallel = "pp=4,vp=2", .micro_batches = 6}), HasSubstr("multiples of pp"));
  EXPECT_THAT(refusal({.gpus = 8, .global_batch = 12}), HasSubstr("no multiple"));
  EXPECT_THAT(refusal({.micro_batches = 0}), HasSubstr("micro-batches must be"));
  EXPECT_THAT(refusal({.parallel = "tp=3"}), HasSubstr("3"));
}

TEST(StepPrice, TheSearchRanksLayoutsThatFit) {
  StepPricer pricer = LlamaPricer();
  const StepCost best =
      PriceOf(pricer, {.gpus = 4, .parallel = "auto", .global_batch = 16}, 1024).value();
  ASSERT_GT(best.ranking.size(), 5);
  EXPECT_TRUE(std::ranges::is_sorted(best.ranking, {}, &RankedLayout::time_us));
  EXPECT_GT(best.layouts_tried, best.ranking.size());
  for (const RankedLayout& ranked : best.ranking) {
    EXPECT_LT(ranked.peak_bytes, 0.98 * pricer.device().memory_bytes);
    EXPECT_EQ(ranked.layout.dp * ranked.layout.micro_batches, 16);
  }
  EXPECT_FALSE(best.torchtitan_flags.empty() && best.megatron_flags.empty());
  const StepCost again =
      PriceOf(pricer,
              {.parallel = best.layout.Degrees(), .shard = best.layout.shard, .global_batch = 16},
              1024)
          .value();
  EXPECT_EQ(again.time.total_us(), best.ranking[0].time_us);
}

TEST(StepPrice, FlagsSpellUnevenStages) {
  const TrainingLayout layout{
      .dp = 2, .pp = 2, .vp = 2, .shard = ZeroStage::kAll, .micro_batches = 4};
  EXPECT_EQ(MegatronFlags(layout, 1, {1, 2, 2, 1}), "");
  EXPECT_THAT(MegatronFlags({.pp = 2, .vp = 2}, 1, {1, 2, 2, 1}), HasSubstr("'Et|tt|tt|tL'"));
  EXPECT_THAT(TorchtitanFlags(layout, 3, 6),
              HasSubstr("Interleaved1F1B --parallelism.pipeline_parallel_microbatch_size 3 "
                        "--training.local_batch_size 12 --training.global_batch_size 24"));
}

}  // namespace
}  // namespace grapnel::testing
