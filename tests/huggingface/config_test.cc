#include "absl/strings/str_replace.h"
#include "formats/files.h"
#include "tests/huggingface/tiny_decoders.h"

namespace grapnel::testing {
namespace {

absl::StatusOr<ModelFile> FromConfig(const std::string& text) {
  return ParseModel(SharedBytes::FromCord(absl::Cord(text)), "config.json", {});
}

int64_t ParametersOf(const std::string& config) {
  int64_t count = 0;
  const ModelFile file = FromConfig(config).value();
  for (const Node* node : file.graph.NodesOf<op::Constant>()) {
    const op::Constant& constant = *node->As<op::Constant>();
    if (!constant.is_literal) count += constant.value.elements();
  }
  return count;
}

TEST(Config, GivesThePublishedNumbersOfParameters) {
  EXPECT_EQ(ParametersOf(R"({"model_type": "gpt2", "vocab_size": 50257, "n_embd": 768,
                             "n_layer": 12, "n_head": 12})"),
            124'439'808);
  EXPECT_EQ(ParametersOf(TinyConfig(
                R"({"vocab_size": 128256, "hidden_size": 8192, "intermediate_size": 28672,
                    "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8})")),
            70'553'706'496);
  EXPECT_EQ(ParametersOf(TinyConfig(
                R"({"model_type": "mixtral", "vocab_size": 32000, "hidden_size": 4096,
                    "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
                    "num_key_value_heads": 8, "num_local_experts": 8, "num_experts_per_tok": 2})")),
            46'702'792'704);
}

TEST(Config, IsRefusedByTheNameOfItsField) {
  for (const auto& [changes, message] : {
           std::pair{R"({"model_type": "mamba"})", R"('model_type' is "mamba")"},
           {R"({"hidden_size": null})", "'hidden_size' is missing"},
           {R"({"hidden_size": "32"})", "'hidden_size' is \"32\", but must be a whole number"},
           {R"({"num_hidden_layers": 1e9})", "'num_hidden_layers'"},
           {R"({"num_key_value_heads": 3})", "does not divide 4 heads"},
           {R"({"hidden_act": "mish"})", "'hidden_act'"},
           {R"({"head_dim": 7})", "'head_dim'"},
           {R"({"attn_logit_softcapping": 50})", "'attn_logit_softcapping'"},
           {R"({"partial_rotary_factor": 0.5})", "'partial_rotary_factor'"},
           {R"({"rope_scaling": {"type": "longrope"}})", "'rope_scaling.type'"},
           {R"({"rope_parameters": {"mrope_section": [1]}})", "'rope_parameters.mrope_section'"},
           {R"({"layer_types": ["full_attention", "linear_attention"]})", "'layer_types'"},
           {R"({"architectures": ["LlamaForSequenceClassification"]})", "'architectures'"},
           {R"({"quantization_config": {"quant_method": "hqq"}})", "quant_method"},
       })
    EXPECT_THAT(FromConfig(TinyConfig(changes)).status().message(), HasSubstr(message));
  EXPECT_THAT(FromConfig("{\n\"a\": }").status().message(), HasSubstr("line 2"));
  EXPECT_THAT(FromConfig(std::string(100'000, '[')).status().message(), HasSubstr("too deeply"));
}

TEST(Config, MayHoldNotesOfOtherToolsAndComeFromWindows) {
  const std::string noted = TinyConfig(
      R"({"attention_dropout": 0.1, "unsloth_fixed": true, "auto_map": {"AutoModel": "a.B"}})");
  EXPECT_EQ(ParametersOf("\xEF\xBB\xBF" + absl::StrReplaceAll(noted, {{",", ",\r\n"}})),
            ParametersOf(TinyConfig()));
}

TEST(Config, StatesHowItsCheckpointIsQuantized) {
  using enum NarrowFormat;
  for (const auto& [fields, storage] : {
           std::pair{R"("quant_method": "fp8")", Storage{kFp8, kFp8}},
           {R"("quant_method": "fp8", "weight_block_size": [128, 128])", {kFp8Blocks, kFp8Blocks}},
           {R"("quant_method": "awq", "bits": 4)", {kInt4, kInt4}},
           {R"("quant_method": "mxfp4")", {kWide, kFp4}},
           {R"("quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8")", {kFp4, kFp4, true}},
           {R"("quant_method": "compressed-tensors",
               "config_groups": {"g": {"weights": {"num_bits": 8}}})",
            {kInt8, kInt8}},
       }) {
    const std::string config =
        TinyConfig(absl::StrCat(R"({"quantization_config": {)", fields, "}}"));
    EXPECT_EQ(FromConfig(config).value().graph.source.storage, storage) << fields;
  }
}

TEST(Config, AloneCanNeitherRunNorBeWritten) {
  const Graph graph = FromConfig(TinyConfig()).value().graph;
  EXPECT_THAT(TryRun(graph, Tokens({1}), {}).status().message(), HasSubstr("a config alone"));
  EXPECT_THAT(SerializeModel(graph, ModelFormat::kNative).status().message(),
              HasSubstr("a config alone"));
}

}  // namespace
}  // namespace grapnel::testing
