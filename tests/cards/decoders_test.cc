#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "formats/huggingface/decoder.h"
#include "tests/cards/priced.h"
#include "workflows/price.h"

namespace grapnel::testing {
namespace {

constexpr std::string_view kDense = R"("model_type": "mistral", "hidden_size": 4096,
    "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8)";
constexpr std::string_view kLatent = R"("model_type": "deepseek_v3", "hidden_size": 7168,
    "intermediate_size": 18432, "num_attention_heads": 128, "num_key_value_heads": 128,
    "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
    "v_head_dim": 128, "first_k_dense_replace": 3, "n_routed_experts": 256, "n_shared_experts": 1,
    "num_experts_per_tok": 8, "moe_intermediate_size": 2048)";
constexpr std::string_view kNoWindow = R"(, "sliding_window": null)";
// Of the dense layer's seven matrices.
constexpr double kLayerWeights = 4096.0 * (2 * 4096 + 2 * 1024 + 3 * 14336);

struct StepSizes {
  int64_t batch = 1, sequence = 1, past = 0, vocabulary = 64;
};

// One layer and a small vocabulary, priced as `grapnel cost` would price the config.
GraphCost PriceDecoder(std::string_view family, std::string_view more, StepSizes sizes,
                       const Device& device = CardIn("h100", Runtime::kServer)) {
  const std::string config =
      absl::StrCat(R"({"num_hidden_layers": 1, "torch_dtype": "bfloat16", "vocab_size": )",
                   sizes.vocabulary, ",", family, more, "}");
  Model model{huggingface::BuildDecoder(huggingface::Architecture::Parse(config).value()).value()};
  model.dims = {{"batch", sizes.batch}, {"sequence", sizes.sequence}, {"past", sizes.past}};
  Notes unread;
  return PriceModel(std::move(model), device, {}, unread).value().cost;
}

double AttentionUs(const GraphCost& cost) {
  return cost.parts.value().kernel_us[static_cast<size_t>(CardKernel::kAttention)];
}

TEST(Decoders, AConfigsOwnQuantizationSetsTheWeightsAndTheCache) {
  const StepSizes sizes{64, 1, 4095};
  const auto price = [&](std::string_view quantization) {
    return PriceDecoder(
        kDense, absl::StrCat(kNoWindow, R"(, "quantization_config": )", quantization), sizes);
  };
  const GraphCost wide = PriceDecoder(kDense, kNoWindow, sizes),
                  nibbles = price(R"({"quant_method": "awq", "bits": 4})"),
                  bytes = price(R"({"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"})");
  for (const auto& [cost, width] : {std::pair(&wide, 2.0), {&nibbles, 0.52}, {&bytes, 1.0}})
    EXPECT_NEAR(static_cast<double>(cost->weight_bytes) / kLayerWeights, width, 0.02);
  const double cache_bytes = 64.0 * 4096 * 2 * 8 * 128 * 2;
  EXPECT_NEAR(static_cast<double>(wide.activation_bytes) / cache_bytes, 1, 0.05);
  EXPECT_NEAR(static_cast<double>(bytes.activation_bytes) / cache_bytes, 0.5, 0.05);
  EXPECT_NEAR(AttentionUs(wide) / (cache_bytes / 3350e3), 1.15, 0.1);
  EXPECT_NEAR(AttentionUs(bytes) / AttentionUs(wide), 0.55, 0.1);
}

TEST(Decoders, AServerLaunchesEightKernelsForALayer) {
  // Two norms, four products, attention and the gate. Then come the last norm and the head.
  EXPECT_EQ(PriceDecoder(kDense, kNoWindow, {8, 1, 100}).parts.value().launches, 8 + 2);
}

TEST(Decoders, NoCardReadsWeightsFasterThanItsMemoryAllows) {
  for (const auto& [name, card] : KnownCards()) {
    const double us =
        PriceDecoder(kDense, kNoWindow, {1, 1, 8}, CardIn(name, Runtime::kServer, Precision::kFp32))
            .time_us;
    const double reading_us = 2 * kLayerWeights / card.gigabytes_per_second / 1e3;
    EXPECT_GT(us, reading_us) << name;
    EXPECT_LT(us, 1.6 * reading_us + 50) << name;
  }
}

TEST(Decoders, AWindowLimitsTheKeysThatAreRead) {
  const auto share = [](int window, StepSizes sizes) {
    return AttentionUs(
               PriceDecoder(kDense, absl::StrCat(R"(, "sliding_window": )", window), sizes)) /
           AttentionUs(PriceDecoder(kDense, kNoWindow, sizes));
  };
  EXPECT_NEAR(share(2048, {64, 1, 16383}), 1.0 / 8, 0.03);
  // So short a mask is folded into a constant.
  EXPECT_LT(share(128, {512, 1, 511}), 0.45);
  // A band of 2,048 keys is 0.23 of the triangle. Whole blocks and the cache's writes add to that.
  EXPECT_NEAR(share(2048, {1, 16384}), 0.28, 0.05);
}

TEST(Decoders, LatentAttentionDecodesFromItsSmallCacheAndExpandsAPrompt) {
  const auto teraflops = [](double macs, StepSizes sizes) {
    return 2e-6 * macs / AttentionUs(PriceDecoder(kLatent, "", sizes));
  };
  // DeepSeek reports up to 580 and 660 for two versions of its decoding kernel on this chip.
  EXPECT_NEAR(teraflops(128.0 * 128 * 8192 * (576 + 512), {128, 1, 8191}), 520, 140);
  EXPECT_NEAR(teraflops(128.0 * 8192 * 8192 / 2 * (192 + 128), {1, 8192}), 560, 140);
}

TEST(Decoders, FusedIsNeverSlowerThanCompiledNorCompiledThanEager) {
  for (const char* card : {"h100", "l4"}) {
    // With fewer words than tokens, a kernel that looks the embeddings up itself reads next to
    // nothing.
    for (const StepSizes sizes : {StepSizes{1, 2048, 0, 4096}, {16, 1, 1024}}) {
      double before = 0;
      for (const Runtime runtime : {Runtime::kFused, Runtime::kCompiled, Runtime::kEager}) {
        const double us = PriceDecoder(kDense, kNoWindow, sizes, CardIn(card, runtime)).time_us;
        EXPECT_GT(us, std::exchange(before, us)) << card << " at " << sizes.sequence;
      }
    }
  }
}

TEST(Decoders, ADataSheetAlonePricesNearTheMeasuredCard) {
  Device sheet = CardIn("h200", Runtime::kServer, Precision::kFp8);
  const Device measured = sheet;
  sheet.profile = std::make_shared<Profile>(*sheet.card);
  for (const StepSizes sizes : {StepSizes{1, 2048}, {32, 1, 2048}}) {
    const GraphCost cost = PriceDecoder(kDense, kNoWindow, sizes, sheet);
    EXPECT_NEAR(cost.time_us / PriceDecoder(kDense, kNoWindow, sizes, measured).time_us, 1, 0.15);
    EXPECT_EQ(cost.ShareOf(Basis::kCalibrated), 0);
  }
}

}  // namespace
}  // namespace grapnel::testing
