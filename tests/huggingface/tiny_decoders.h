#ifndef GRAPNEL_TESTS_HUGGINGFACE_TINY_DECODERS_H_
#define GRAPNEL_TESTS_HUGGINGFACE_TINY_DECODERS_H_

#include <random>
#include <string>
#include <string_view>

#include "formats/huggingface/decoder.h"
#include "nlohmann/json.hpp"
#include "tests/support/harness.h"

namespace grapnel::testing {

// A small Llama's config, with these fields changed. A null removes one.
inline std::string TinyConfig(std::string_view changes = "{}") {
  nlohmann::json config = nlohmann::json::parse(R"({
      "model_type": "llama", "vocab_size": 40, "hidden_size": 32, "intermediate_size": 48,
      "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2})");
  config.merge_patch(nlohmann::json::parse(changes));
  return config.dump();
}

inline constexpr std::string_view kTinyMixtral =
    R"({"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2})";
inline constexpr std::string_view kTinyGptOss =
    R"({"model_type": "gpt_oss", "num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 8,
        "sliding_window": 3})";
inline constexpr std::string_view kTinyDeepSeek =
    R"({"model_type": "deepseek_v3", "num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16,
        "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 6, "first_k_dense_replace": 1,
        "n_routed_experts": 4, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2,
        "moe_intermediate_size": 16})";

inline Graph RandomDecoder(std::string_view changes, DType dtype = DType::kF32) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto draw = [&](const std::string&, const Ints& dims) {
    std::normal_distribution<double> normal(dims.size() == 1 ? 1 : 0, 0.15);
    std::vector<double> values(Product(dims));
    for (double& value : values) value = normal(random);
    return Tensor::FromReals(dtype, dims, values);
  };
  return huggingface::BuildDecoder(huggingface::Architecture::Parse(TinyConfig(changes)).value(),
                                   {}, draw)
      .value();
}

inline TensorMap Tokens(const Ints& ids) {
  return {{"input_ids", Tensor::FromInts(DType::kI64, {1, std::ssize(ids)}, ids)}};
}

inline std::vector<double> ReferenceLogits(const Graph& graph, const Ints& ids) {
  return TryRun(graph, Tokens(ids), {BackendKind::kReference}).value().at("logits").ToReals();
}

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_HUGGINGFACE_TINY_DECODERS_H_
