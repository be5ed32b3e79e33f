#ifndef GRAPNEL_TESTS_SHARDING_DECODERS_H_
#define GRAPNEL_TESTS_SHARDING_DECODERS_H_

#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "formats/huggingface/decoder.h"
#include "tests/sharding/comparisons.h"

namespace grapnel::testing {

// A prime, so that no layout divides it.
inline constexpr int64_t kWords = 19;

// Each has two layers and four heads. Those with keys and values have two heads of them.
inline const std::map<std::string, std::string>& FamilyFields() {
  static const auto* const fields = new std::map<std::string, std::string>{
      {"llama", R"("num_key_value_heads": 2, "attention_bias": true, "mlp_bias": true)"},
      {"mistral", R"("num_key_value_heads": 2, "sliding_window": 3)"},
      {"qwen2", R"("num_key_value_heads": 2, "tie_word_embeddings": true)"},
      {"qwen3", R"("num_key_value_heads": 2, "head_dim": 6)"},
      {"gpt2", R"("n_positions": 16)"},
      {"mixtral", R"("num_key_value_heads": 2, "num_local_experts": 4, "num_experts_per_tok": 2)"},
      {"qwen3_moe", R"("num_key_value_heads": 2, "num_experts": 4, "num_experts_per_tok": 3,
                       "moe_intermediate_size": 4)"},
      {"deepseek_v3", R"("num_key_value_heads": 4, "q_lora_rank": 6, "kv_lora_rank": 8,
                         "qk_nope_head_dim": 4, "qk_rope_head_dim": 4, "v_head_dim": 6,
                         "first_k_dense_replace": 1, "n_routed_experts": 8, "n_group": 2,
                         "topk_group": 1, "num_experts_per_tok": 2, "moe_intermediate_size": 4)"},
      {"gpt_oss", R"("num_key_value_heads": 2, "head_dim": 4, "sliding_window": 3,
                     "num_local_experts": 4, "num_experts_per_tok": 2)"}};
  return *fields;
}

inline auto EachFamily() {
  std::vector<std::string> names;
  for (const auto& [name, fields] : FamilyFields()) names.push_back(name);
  return ::testing::ValuesIn(names);
}
inline std::string FamilyName(const ::testing::TestParamInfo<std::string>& info) {
  return info.param;
}

inline huggingface::Architecture SmallArchitecture(const std::string& family, int layers = 2) {
  return huggingface::Architecture::Parse(
             absl::StrCat(R"({"model_type": ")", family, R"(", "num_hidden_layers": )", layers,
                          R"(, "vocab_size": )", kWords, R"(, "hidden_size": 16,
                          "num_attention_heads": 4, "dtype": "float32", )",
                          family == "gpt2" ? R"("n_inner")" : R"("intermediate_size")", ": 12, ",
                          FamilyFields().at(family), "}"))
      .value();
}

inline Graph RandomDecoder(const huggingface::Architecture& architecture, std::mt19937& random,
                           const huggingface::DecoderOptions& options = {}) {
  return huggingface::BuildDecoder(architecture, options,
                                   [&](const std::string&, const Ints& dims) {
                                     return Drawn(random, DType::kF32, dims, 0.7);
                                   })
      .value();
}

// The one that --gtest_random_seed gives a shuffled run, and otherwise 0.
inline std::mt19937 SeededRandom() {
  return std::mt19937(GTEST_FLAG_GET(shuffle) ? ::testing::UnitTest::GetInstance()->random_seed()
                                              : 0);
}

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_SHARDING_DECODERS_H_
